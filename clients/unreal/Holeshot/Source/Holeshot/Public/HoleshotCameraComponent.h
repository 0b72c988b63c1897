#pragma once

#include "CoreMinimal.h"
#include "Components/SceneCaptureComponent2D.h"
#include "HoleshotCameraComponent.generated.h"

class FHoleshotStream;

UENUM(BlueprintType)
enum class EHoleshotStatus : uint8
{
	Ok,
	Late,
	Failsafe
};

UENUM(BlueprintType)
enum class EHoleshotGateShape : uint8
{
	Square,
	Round,
	Waypoint
};

/** On Failsafe, level and brake to a hover. Its values are centred sticks or, without bTakesSticks, hover thrust and levelling rates. */
USTRUCT(BlueprintType)
struct HOLESHOT_API FHoleshotControl
{
	GENERATED_BODY()

	UPROPERTY(BlueprintReadOnly, Category = "holeshot")
	EHoleshotStatus Status = EHoleshotStatus::Failsafe;

	/** True: fly by Thrust and LocalAngularVelocity. False: fly by the four sticks. */
	UPROPERTY(BlueprintReadOnly, Category = "holeshot")
	bool bIsRates = false;

	/** From 0 to 1 of MaxThrustAcceleration, along the actor's up vector. */
	UPROPERTY(BlueprintReadOnly, Category = "holeshot|Rates")
	float Thrust = 0;

	/** In rad/s, in the actor's own axes, as the physics engine counts it. */
	UPROPERTY(BlueprintReadOnly, Category = "holeshot|Rates")
	FVector LocalAngularVelocity = FVector::ZeroVector;

	/** From -1 to 1; positive climbs. All four sticks at zero hold level and height. */
	UPROPERTY(BlueprintReadOnly, Category = "holeshot|Sticks")
	float Throttle = 0;

	/** Positive leans right. */
	UPROPERTY(BlueprintReadOnly, Category = "holeshot|Sticks")
	float Roll = 0;

	/** Positive leans forward. */
	UPROPERTY(BlueprintReadOnly, Category = "holeshot|Sticks")
	float Pitch = 0;

	/** Positive turns clockwise. */
	UPROPERTY(BlueprintReadOnly, Category = "holeshot|Sticks")
	float Yaw = 0;

	/** Gates passed so far, or -1 if the policy does not count them. */
	UPROPERTY(BlueprintReadOnly, Category = "holeshot")
	int32 NextGate = -1;

	UPROPERTY(BlueprintReadOnly, Category = "holeshot")
	float LatencyMs = 0;

	/** Why it is not Ok, or a notice from the policy. */
	UPROPERTY(BlueprintReadOnly, Category = "holeshot")
	FString Cause;
};

DECLARE_DYNAMIC_MULTICAST_DELEGATE_OneParam(FHoleshotControlEvent, const FHoleshotControl&, Control);

/** Put it at the drone's origin, facing forward and pitched up as you like. See docs/unreal.md. */
UCLASS(ClassGroup = Camera, meta = (BlueprintSpawnableComponent))
class HOLESHOT_API UHoleshotCameraComponent : public USceneCaptureComponent2D
{
	GENERATED_BODY()

public:
	UHoleshotCameraComponent(const FObjectInitializer& Initializer);

	/** The bridge's TCP port on this machine, or that of a tunnel to it. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "holeshot", meta = (ClampMin = 1, ClampMax = 65535))
	int32 Port = 7460;

	/** Empty asks for the bridge's default. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "holeshot")
	FString Policy;

	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "holeshot", meta = (ClampMin = 1, ClampMax = 4096))
	FIntPoint ImageSize = FIntPoint(640, 360);

	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "holeshot", meta = (ClampMin = 1, ClampMax = 1000))
	float Fps = 60;

	/** From capture to control. Reading back from the GPU is charged to it, up to three periods of Fps. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "holeshot", meta = (ClampMin = 1))
	float BudgetMs = 80;

	/** 0 sends raw pixels. Use about 85 through a tunnel. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "holeshot", meta = (ClampMin = 0, ClampMax = 100))
	int32 JpegQuality = 0;

	/** Keeps the drone's own meshes out of the image. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "holeshot")
	bool bHideOwner = true;

	/** One lap, in order. Each actor stands at the centre of its opening, facing the way through. */
	UPROPERTY(EditInstanceOnly, BlueprintReadWrite, Category = "holeshot|Course")
	TArray<AActor*> Gates;

	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "holeshot|Course", meta = (ClampMin = 5))
	float GateOpeningCm = 150;

	/** The height of a rectangular opening; 0 makes it equal to GateOpeningCm. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "holeshot|Course", meta = (ClampMin = 0))
	float GateHeightCm = 0;

	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "holeshot|Course")
	EHoleshotGateShape GateShape = EHoleshotGateShape::Square;

	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "holeshot|Course", meta = (ClampMin = 1))
	float GateFrameCm = 15;

	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "holeshot|Course", meta = (ClampMin = 1, ClampMax = 1000))
	int32 Laps = 1;

	/** In cm/s; 0 leaves it to the policy. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "holeshot|Course", meta = (ClampMin = 0))
	float TopSpeed = 500;

	/** In cm/s^2, at a Thrust of 1. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "holeshot|Vehicle", meta = (ClampMin = 1000))
	float MaxThrustAcceleration = 3240;

	/** In rad/s, about the forward, side and up axes. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "holeshot|Vehicle")
	FVector MaxRates = FVector(15, 15, 5);

	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "holeshot|Vehicle")
	bool bTakesSticks = true;

	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "holeshot|Vehicle")
	bool bTakesRates = true;

	/** Fires once each tick, with what to fly now. */
	UPROPERTY(BlueprintAssignable, Category = "holeshot")
	FHoleshotControlEvent OnControl;

	/** What to fly now. It never waits, and is a Failsafe whenever the bridge or the frames stop. */
	UFUNCTION(BlueprintPure, Category = "holeshot")
	FHoleshotControl GetControl() const;

	/** Begins a new flight with the present settings, as BeginPlay does. */
	UFUNCTION(BlueprintCallable, Category = "holeshot")
	void Connect();

	virtual void BeginPlay() override;
	virtual void EndPlay(const EEndPlayReason::Type Reason) override;
	virtual void TickComponent(float DeltaTime, ELevelTick TickType, FActorComponentTickFunction* TickFunction) override;

private:
	void Disconnect();
	void MeasureMotion(float DeltaTime);
	void ConfigureCapture();
	void CaptureFrame(float DeltaTime);

	TSharedPtr<FHoleshotStream, ESPMode::ThreadSafe> Stream;
	FVector LastLocation = FVector::ZeroVector;
	FQuat LastRotation = FQuat::Identity;
	FVector MeasuredVelocity = FVector::ZeroVector;
	FVector MeasuredAngularVelocity = FVector::ZeroVector;
	double GameSeconds = 0;
	double NextCaptureSeconds = 0;
	FString LastNotice;
};
