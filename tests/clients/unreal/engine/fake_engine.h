// The part of Unreal Engine's API that the component uses, with the least behaviour that runs it.
// Render commands run at once, a read-back takes three ticks, and the scene is one flat colour.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#define UCLASS(...)
#define USTRUCT(...)
#define UENUM(...)
#define UPROPERTY(...)
#define UFUNCTION(...)
#define GENERATED_BODY() using Super = USceneCaptureComponent2D;
#define HOLESHOT_API
#define IMPLEMENT_MODULE(...)
#define DEFINE_LOG_CATEGORY_STATIC(...)
#define TEXT(text) text
#define TCHAR_TO_UTF8(text) (text)
#define UTF8_TO_TCHAR(text) (text)
#define UE_LOG(category, level, format, ...) std::fprintf(stderr, format "\n", __VA_ARGS__)
#define ENQUEUE_RENDER_COMMAND(name) RunRenderCommand
#define DECLARE_DYNAMIC_MULTICAST_DELEGATE_OneParam(name, type, parameter) \
  struct name {                                                            \
    void Broadcast(type) {}                                                \
  }

using uint8 = std::uint8_t;
using int32 = std::int32_t;
using uint32 = std::uint32_t;
#if ENGINE_MAJOR_VERSION >= 5
using Real = double;
#else
using Real = float;
#endif
enum { INDEX_NONE = -1 };
extern int GFrameCounter;

struct FMath {
  template <class T> static T Min(T A, T B) { return A < B ? A : B; }
  template <class T> static T Max(T A, T B) { return A < B ? B : A; }
};

struct FVector {
  FVector(Real InX, Real InY, Real InZ) : X(InX), Y(InY), Z(InZ) {}
  FVector operator-(const FVector& Other) const { return {X - Other.X, Y - Other.Y, Z - Other.Z}; }
  FVector operator*(Real Scale) const { return {X * Scale, Y * Scale, Z * Scale}; }
  FVector operator/(Real Scale) const { return *this * (1 / Scale); }
  static const FVector ZeroVector;
  Real X, Y, Z;
};

struct FRotator { Real Pitch, Yaw, Roll; };

struct FQuat {  // always the identity
  FQuat Inverse() const { return *this; }
  FQuat operator*(const FQuat&) const { return *this; }
  FRotator Rotator() const { return {}; }
  static const FQuat Identity;
  Real X = 0, Y = 0, Z = 0, W = 1;
};

struct FIntPoint {
  FIntPoint(int32 InX, int32 InY) : X(InX), Y(InY) {}
  int32 X, Y;
};

class FString {
 public:
  FString(const char* Text = "") : Value(Text) {}
  const char* operator*() const { return Value.c_str(); }
  bool operator!=(const FString& Other) const { return Value != Other.Value; }
  bool IsEmpty() const { return Value.empty(); }
  FString Left(int32 Count) const { return Value.substr(0, Count).c_str(); }

 private:
  std::string Value;
};

template <class T>
class TArray : std::vector<T> {
 public:
  using std::vector<T>::begin;
  using std::vector<T>::end;
  int32 Num() const { return static_cast<int32>(this->size()); }
  const T* GetData() const { return this->data(); }
  bool Contains(const T& Item) const { return std::count(begin(), end(), Item) > 0; }
  void Reserve(int32 Count) { this->reserve(Count); }
  void Append(const T* Items, int32 Count) { this->insert(end(), Items, Items + Count); }
  void AddUnique(const T& Item) { if (!Contains(Item)) this->push_back(Item); }
};

enum class ESPMode { ThreadSafe };
template <class T, ESPMode = ESPMode::ThreadSafe>
struct TSharedPtr {
  T* operator->() const { return Pointer.get(); }
  bool IsValid() const { return Pointer != nullptr; }
  void Reset() { Pointer.reset(); }
  std::shared_ptr<T> Pointer;
};
template <class T, ESPMode>
struct TSharedFromThis : std::enable_shared_from_this<T> {
  TSharedPtr<T> AsShared() { return {this->shared_from_this()}; }
};
template <class T, ESPMode, class... Arguments>
TSharedPtr<T> MakeShared(Arguments&&... Values) { return {std::make_shared<T>(Values...)}; }
template <class T> using TUniquePtr = std::unique_ptr<T>;
template <class T> TUniquePtr<T> MakeUnique(const char* Name) { return std::make_unique<T>(Name); }
template <class T> T&& MoveTemp(T& Value) { return static_cast<T&&>(Value); }

enum class ENamedThreads { AnyHiPriThreadHiPriTask };
template <class Task> void AsyncTask(ENamedThreads, Task Run) { Run(); }

enum class EImageFormat { JPEG };
enum class ERGBFormat { BGRA };
struct IImageWrapper {
  virtual bool SetRaw(const void*, std::int64_t, int32, int32, ERGBFormat, int32) = 0;
  virtual TArray<uint8> GetCompressed(int32 Quality) = 0;
};
struct IImageWrapperModule {
  TSharedPtr<IImageWrapper> CreateImageWrapper(EImageFormat) { return {}; }
};
struct FModuleManager {
  template <class T> static T& LoadModuleChecked(const char*) {
    static T Module;
    return Module;
  }
};

struct IConsoleVariable {
  int32 GetInt() const { return 1; }  // Lumen
};
struct IConsoleManager {
  static IConsoleManager& Get() { return FModuleManager::LoadModuleChecked<IConsoleManager>(""); }
  IConsoleVariable* FindConsoleVariable(const char*) { return &Variable; }
  IConsoleVariable Variable;
};

struct FRHITexture {
  int32 RowPixels = 0;
  std::vector<uint32> Bgra;
};
enum class ERHIAccess { Unknown, CopySrc, SRVMask };
struct FRHITransitionInfo {
  FRHITransitionInfo(FRHITexture*, ERHIAccess, ERHIAccess) {}
};
class FRHICommandListImmediate {
 public:
  void Transition(const FRHITransitionInfo&) {}
};
template <class Command> void RunRenderCommand(Command Run) {
  FRHICommandListImmediate CommandList;
  Run(CommandList);
}

class FRHIGPUTextureReadback {
 public:
  explicit FRHIGPUTextureReadback(const char*) {}
  void EnqueueCopy(FRHICommandListImmediate&, FRHITexture* Source) {
    Copy = *Source;
    ReadyFrame = GFrameCounter + 3;
  }
  bool IsReady() const { return GFrameCounter >= ReadyFrame; }
#if ENGINE_MAJOR_VERSION >= 5
  void* Lock(int32& OutRowPixels) {
    OutRowPixels = Copy.RowPixels;
    return Copy.Bgra.data();
  }
#else
  void LockTexture(FRHICommandListImmediate&, void*& OutPixels, int32& OutRowPixels) {
    OutRowPixels = Copy.RowPixels;
    OutPixels = Copy.Bgra.data();
  }
#endif
  void Unlock() {}

 private:
  FRHITexture Copy;
  int ReadyFrame = 0;
};

class FTextureRenderTargetResource {
 public:
  FRHITexture* GetRenderTargetTexture() { return &Texture; }

 private:
  FRHITexture Texture;
};

enum EPixelFormat { PF_B8G8R8A8 };
struct UTextureRenderTarget2D {
  void InitCustomFormat(uint32 Width, uint32 Height, EPixelFormat, bool bInForceLinearGamma) {
    SizeX = Width;
    SizeY = Height;
    bForceLinearGamma = bInForceLinearGamma;
  }
  FTextureRenderTargetResource* GameThread_GetRenderTargetResource() { return &Resource; }
  int32 SizeX = 0, SizeY = 0;
  float TargetGamma = 0;
  bool bForceLinearGamma = false;
  FTextureRenderTargetResource Resource;
};
template <class T> T* NewObject(void*) { return new T; }

struct AActor {
  FString GetName() const { return "Drone"; }
  FQuat GetActorQuat() const { return {}; }
  FRotator GetActorRotation() const { return {}; }
  FVector GetActorLocation() const { return FVector::ZeroVector; }
};

namespace EDynamicGlobalIlluminationMethod { enum Type { None, Lumen }; }
namespace EReflectionMethod { enum Type { None, Lumen }; }
struct FPostProcessSettings {
#if ENGINE_MAJOR_VERSION >= 5
  bool bOverride_DynamicGlobalIlluminationMethod = false;
  bool bOverride_ReflectionMethod = false;
  EDynamicGlobalIlluminationMethod::Type DynamicGlobalIlluminationMethod{};
  EReflectionMethod::Type ReflectionMethod{};
#endif
};

namespace EEndPlayReason { enum Type { Quit }; }
enum ELevelTick { LEVELTICK_All };
enum ETickingGroup { TG_PostPhysics };
enum ESceneCaptureSource { SCS_FinalColorLDR };
struct FObjectInitializer {};
struct FActorComponentTickFunction {
  bool bCanEverTick;
  ETickingGroup TickGroup;
};

class USceneCaptureComponent2D {
 public:
  explicit USceneCaptureComponent2D(const FObjectInitializer&) {}
  virtual void BeginPlay() {}
  virtual void EndPlay(EEndPlayReason::Type) {}
  virtual void TickComponent(float, ELevelTick, FActorComponentTickFunction*) {}
  AActor* GetOwner() { return &Owner; }
  FVector GetComponentLocation() const { return FVector::ZeroVector; }
  FQuat GetComponentQuat() const { return {}; }
  bool IsVisible() const { return !bHiddenInGame; }
  void CaptureScene() {
    if (!IsVisible()) return;
    FRHITexture* Texture = TextureTarget->Resource.GetRenderTargetTexture();
    Texture->RowPixels = TextureTarget->SizeX + 16;
    Texture->Bgra.assign(Texture->RowPixels * TextureTarget->SizeY, 0xffc86432);
  }

  FActorComponentTickFunction PrimaryComponentTick{};
  bool bCaptureEveryFrame = true, bCaptureOnMovement = true;
  bool bAlwaysPersistRenderingState = false, bHiddenInGame = false;
  ESceneCaptureSource CaptureSource{};
  float FOVAngle = 90;
  UTextureRenderTarget2D* TextureTarget = nullptr;
  TArray<AActor*> HiddenActors;
  FPostProcessSettings PostProcessSettings;

 private:
  AActor Owner;
};
