#include "HoleshotCameraComponent.h"

#include "Engine/TextureRenderTarget2D.h"
#include "GameFramework/Actor.h"
#include "HAL/IConsoleManager.h"
#include "HoleshotCore/axes.h"
#include "HoleshotStream.h"
#include "RenderingThread.h"
#include "Runtime/Launch/Resources/Version.h"
#include "TextureResource.h"

DEFINE_LOG_CATEGORY_STATIC(LogHoleshot, Log, All);

static holeshot::Vector ToVector(const FVector& Value)
{
	return {{Value.X, Value.Y, Value.Z}};
}

UHoleshotCameraComponent::UHoleshotCameraComponent(const FObjectInitializer& Initializer)
	: Super(Initializer)
{
	PrimaryComponentTick.bCanEverTick = true;
	PrimaryComponentTick.TickGroup = TG_PostPhysics;
	bCaptureEveryFrame = false;
	bCaptureOnMovement = false;
	bAlwaysPersistRenderingState = true;
	CaptureSource = ESceneCaptureSource::SCS_FinalColorLDR;
	FOVAngle = 110;
}

void UHoleshotCameraComponent::BeginPlay()
{
	Super::BeginPlay();
	Connect();
}

void UHoleshotCameraComponent::EndPlay(const EEndPlayReason::Type Reason)
{
	Disconnect();
	Super::EndPlay(Reason);
}

void UHoleshotCameraComponent::Connect()
{
	Disconnect();
	ConfigureCapture();
	LastLocation = GetComponentLocation();
	LastRotation = GetOwner()->GetActorQuat();

	holeshot::Hello Hello;
	Hello.policy = TCHAR_TO_UTF8(*Policy);
	Hello.name = TCHAR_TO_UTF8(*GetOwner()->GetName().Left(100));
	Hello.fps = Fps;
	Hello.budget_s = BudgetMs / 1000.0;
	Hello.odometry = true;
	Hello.takes_sticks = bTakesSticks;
	Hello.takes_rates = bTakesRates;
	const FRotator Mount = (LastRotation.Inverse() * GetComponentQuat()).Rotator();
	Hello.camera = holeshot::camera_from_unreal(ImageSize.X, ImageSize.Y, FOVAngle, Mount.Pitch);
	Hello.vehicle.max_thrust_mps2 = MaxThrustAcceleration / 100.0;
	Hello.vehicle.max_rates_radps = ToVector(MaxRates);
	Hello.vehicle.response_s += FHoleshotStream::ReadbackFrameCount / Fps;  // the read-back delay
	Hello.course.laps = Laps;
	Hello.course.speed_mps = TopSpeed / 100.0;
	for (const AActor* Gate : Gates)
	{
		if (Gate)
		{
			const FRotator Rotation = Gate->GetActorRotation();
			holeshot::Gate CourseGate = holeshot::gate_from_unreal(ToVector(Gate->GetActorLocation()), Rotation.Yaw, GateOpeningCm, GateFrameCm, Rotation.Pitch, Rotation.Roll);
			CourseGate.shape = static_cast<holeshot::GateShape>(GateShape);
			CourseGate.height_m = GateShape == EHoleshotGateShape::Square ? GateHeightCm / 100.0 : 0;
			Hello.course.gates.push_back(CourseGate);
		}
	}
	Stream = MakeShared<FHoleshotStream, ESPMode::ThreadSafe>(Port, Hello, JpegQuality);
}

void UHoleshotCameraComponent::ConfigureCapture()
{
	// A linear target: the tonemapper applies the gamma, and an sRGB target would apply it again.
	TextureTarget = NewObject<UTextureRenderTarget2D>(this);
	TextureTarget->TargetGamma = 2.2f;
	TextureTarget->InitCustomFormat(ImageSize.X, ImageSize.Y, PF_B8G8R8A8, true);
	if (bHideOwner)
	{
		HiddenActors.AddUnique(GetOwner());
	}
#if ENGINE_MAJOR_VERSION >= 5
	// Scene captures disable Lumen unless their own settings override it, so copy the project's.
	const IConsoleVariable* Illumination = IConsoleManager::Get().FindConsoleVariable(TEXT("r.DynamicGlobalIlluminationMethod"));
	if (Illumination && !PostProcessSettings.bOverride_DynamicGlobalIlluminationMethod)
	{
		PostProcessSettings.bOverride_DynamicGlobalIlluminationMethod = true;
		PostProcessSettings.DynamicGlobalIlluminationMethod = static_cast<EDynamicGlobalIlluminationMethod::Type>(Illumination->GetInt());
	}
	const IConsoleVariable* Reflections = IConsoleManager::Get().FindConsoleVariable(TEXT("r.ReflectionMethod"));
	if (Reflections && !PostProcessSettings.bOverride_ReflectionMethod)
	{
		PostProcessSettings.bOverride_ReflectionMethod = true;
		PostProcessSettings.ReflectionMethod = static_cast<EReflectionMethod::Type>(Reflections->GetInt());
	}
#endif
}

void UHoleshotCameraComponent::Disconnect()
{
	// The render thread releases the last reference, after its pending copies.
	ENQUEUE_RENDER_COMMAND(HoleshotRelease)([Released = MoveTemp(Stream)](FRHICommandListImmediate&) {});
	Stream.Reset();
}

void UHoleshotCameraComponent::TickComponent(float DeltaTime, ELevelTick TickType, FActorComponentTickFunction* TickFunction)
{
	Super::TickComponent(DeltaTime, TickType, TickFunction);
	if (!Stream.IsValid() || DeltaTime <= 0)
	{
		return;
	}
	MeasureMotion(DeltaTime);
	ENQUEUE_RENDER_COMMAND(HoleshotSend)([Shared = Stream](FRHICommandListImmediate& RHICmdList) { Shared->SendNewest(RHICmdList); });
	const double Now = holeshot::now_s();
	// CaptureScene does nothing while the component is hidden, so the target would be stale.
	if (IsVisible() && Stream->Client.flying() && Now + DeltaTime / 2 >= NextCaptureSeconds)
	{
		NextCaptureSeconds = FMath::Max(NextCaptureSeconds, Now - 1.0 / Fps) + 1.0 / Fps;
		CaptureFrame(DeltaTime);
	}
	const FString Notice = UTF8_TO_TCHAR(IsVisible() ? Stream->Client.trouble().c_str() : "the Holeshot Camera is hidden, so it captures nothing; make it visible");
	if (Notice != LastNotice && !Notice.IsEmpty())
	{
		UE_LOG(LogHoleshot, Warning, TEXT("%s"), *Notice);
	}
	LastNotice = Notice;
	OnControl.Broadcast(GetControl());
}

/** Uses finite differences, which work however the actor is moved. */
void UHoleshotCameraComponent::MeasureMotion(float DeltaTime)
{
	const FQuat Rotation = GetOwner()->GetActorQuat();
	const FQuat DeltaRotation = LastRotation.Inverse() * Rotation;
	MeasuredAngularVelocity = FVector(DeltaRotation.X, DeltaRotation.Y, DeltaRotation.Z) * ((DeltaRotation.W < 0 ? -2.0f : 2.0f) / DeltaTime);
	MeasuredVelocity = (GetComponentLocation() - LastLocation) / DeltaTime;
	LastLocation = GetComponentLocation();
	LastRotation = Rotation;
	GameSeconds += DeltaTime;
}

void UHoleshotCameraComponent::CaptureFrame(float DeltaTime)
{
	FTextureRenderTargetResource* Target = TextureTarget ? TextureTarget->GameThread_GetRenderTargetResource() : nullptr;
	if (!Target)
	{
		return;
	}
	holeshot::Frame Frame;
	Frame.image.width = TextureTarget->SizeX;
	Frame.image.height = TextureTarget->SizeY;
	Frame.captured_s = GameSeconds;
	Frame.taken_s = holeshot::now_s();
	Frame.interval_s = DeltaTime;
	const holeshot::Quaternion Quat{{LastRotation.X, LastRotation.Y, LastRotation.Z, LastRotation.W}};
	Frame.odometry = holeshot::odometry_from_unreal(ToVector(LastLocation), ToVector(MeasuredVelocity), Quat, ToVector(MeasuredAngularVelocity));
	CaptureScene();
	ENQUEUE_RENDER_COMMAND(HoleshotCopy)([Shared = Stream, Target, Frame](FRHICommandListImmediate& RHICmdList) { Shared->BeginCopy(RHICmdList, Target, Frame); });
}

FHoleshotControl UHoleshotCameraComponent::GetControl() const
{
	FHoleshotControl Control;
	if (!Stream.IsValid())
	{
		Control.bIsRates = !bTakesSticks;
		Control.Thrust = bTakesSticks ? 0.0f : 981.0f / MaxThrustAcceleration;
		return Control;
	}
	const holeshot::Reply Reply = Stream->Client.current();
	const auto& Values = Reply.control.values;
	Control.Status = static_cast<EHoleshotStatus>(Reply.status);
	Control.bIsRates = Reply.control.is_rates;
	Control.NextGate = static_cast<int32>(Reply.next_gate);
	Control.LatencyMs = static_cast<float>(1000 * (Reply.latency_s + Stream->UnchargedReadbackSeconds));
	Control.Cause = UTF8_TO_TCHAR(Reply.cause.c_str());
	if (Control.bIsRates)
	{
		const holeshot::Vector Spin = holeshot::unreal_local_spin(Reply.control);
		Control.Thrust = static_cast<float>(Values[0]);
		Control.LocalAngularVelocity = FVector(static_cast<float>(Spin[0]), static_cast<float>(Spin[1]), static_cast<float>(Spin[2]));
	}
	else
	{
		Control.Throttle = static_cast<float>(Values[0]);
		Control.Roll = static_cast<float>(Values[1]);
		Control.Pitch = static_cast<float>(Values[2]);
		Control.Yaw = static_cast<float>(Values[3]);
	}
	return Control;
}
