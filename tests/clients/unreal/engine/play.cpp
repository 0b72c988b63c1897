// `component PORT GAME_FPS` ticks the component with its default settings, and prints JSON.
#include <chrono>
#include <cstdlib>
#include <thread>

#include "HoleshotCameraComponent.h"

int GFrameCounter = 0;
const FVector FVector::ZeroVector(0, 0, 0);
const FQuat FQuat::Identity{};

int main(int, char** Arguments) {
  const float DeltaTime = 1.0f / std::atoi(Arguments[2]);
  UHoleshotCameraComponent Camera{FObjectInitializer()};
  Camera.Port = std::atoi(Arguments[1]);
  const auto Tick = [&] {
    std::this_thread::sleep_for(std::chrono::duration<float>(DeltaTime));
    const FHoleshotControl Applied = Camera.GetControl();
    ++GFrameCounter;
    Camera.TickComponent(DeltaTime, LEVELTICK_All, nullptr);
    return Applied;
  };
  Camera.BeginPlay();
  FHoleshotControl Control;
  for (int OkCount = 0; OkCount < 3;) {
    if (GFrameCounter * DeltaTime > 60) return 1;
    Control = Tick();
    OkCount = Control.Status == EHoleshotStatus::Ok ? OkCount + 1 : 0;
  }
  Camera.bHiddenInGame = true;
  for (int Index = 0; Index < 8; ++Index) Tick();
  bool bIsLumenEnabled = false;
#if ENGINE_MAJOR_VERSION >= 5
  const FPostProcessSettings& Settings = Camera.PostProcessSettings;
  bIsLumenEnabled = Settings.bOverride_DynamicGlobalIlluminationMethod &&
                    Settings.DynamicGlobalIlluminationMethod == EDynamicGlobalIlluminationMethod::Lumen;
#endif
  std::printf(
      R"({"sticks": [%f, %f, %f], "latency_ms": %f, "is_owner_hidden": %d, "is_target_linear": %d,
          "is_lumen_enabled": %d, "is_failsafe_when_hidden": %d})",
      Control.Throttle, Control.Roll, Control.Pitch, Control.LatencyMs,
      Camera.HiddenActors.Contains(Camera.GetOwner()), Camera.TextureTarget->bForceLinearGamma,
      bIsLumenEnabled, Tick().Status == EHoleshotStatus::Failsafe);
  Camera.EndPlay(EEndPlayReason::Quit);
}
