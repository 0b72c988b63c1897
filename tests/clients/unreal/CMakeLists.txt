cmake_minimum_required(VERSION 3.16)
project(holeshot_core_tests CXX)
add_subdirectory(../../../clients/unreal core)
target_compile_options(holeshot_core PRIVATE -Werror -ffast-math)  # the engine uses /fp:fast
add_library(game SHARED game.cpp)
target_link_libraries(game holeshot_core)

# Every engine header that the component includes resolves to engine/fake_engine.h.
set(MODULE ${CMAKE_CURRENT_SOURCE_DIR}/../../../clients/unreal/Holeshot/Source/Holeshot)
foreach(header
    Async/Async.h Components/SceneCaptureComponent2D.h CoreMinimal.h Engine/TextureRenderTarget2D.h
    GameFramework/Actor.h HAL/IConsoleManager.h HoleshotCameraComponent.generated.h IImageWrapper.h
    IImageWrapperModule.h Modules/ModuleManager.h RenderingThread.h RHICommandList.h
    RHIGPUReadback.h Runtime/Launch/Resources/Version.h TextureResource.h)
  file(WRITE ${CMAKE_BINARY_DIR}/engine/${header} "#include \"fake_engine.h\"\n")
endforeach()
file(GLOB COMPONENT_SOURCES ${MODULE}/Private/*.cpp)
foreach(version 4 5)
  add_executable(component_${version} engine/play.cpp ${COMPONENT_SOURCES})
  target_include_directories(component_${version} PRIVATE engine ${CMAKE_BINARY_DIR}/engine)
  target_compile_definitions(component_${version} PRIVATE ENGINE_MAJOR_VERSION=${version})
  target_compile_options(component_${version} PRIVATE -Wall -Wshadow -Werror -fno-exceptions)
  target_link_libraries(component_${version} holeshot_core)
  set_target_properties(component_${version} PROPERTIES CXX_STANDARD 14 UNITY_BUILD ON)
endforeach()
