# Builds the plug-in's core, which has no engine types, without the engine.
cmake_minimum_required(VERSION 3.16)
project(holeshot_core CXX)
find_package(Threads REQUIRED)

set(MODULE ${CMAKE_CURRENT_SOURCE_DIR}/Holeshot/Source/Holeshot)
file(GLOB SOURCES CONFIGURE_DEPENDS ${MODULE}/Private/HoleshotCore/*.cpp)
add_library(holeshot_core STATIC ${SOURCES})
target_include_directories(holeshot_core PUBLIC ${MODULE}/Public)
target_link_libraries(holeshot_core PUBLIC Threads::Threads $<$<PLATFORM_ID:Windows>:ws2_32>)
# As Unreal Engine 4.27 compiles it: C++14, with no exceptions or type information.
set_target_properties(holeshot_core PROPERTIES CXX_STANDARD 14 POSITION_INDEPENDENT_CODE ON)
if(NOT MSVC)
  target_compile_options(holeshot_core PRIVATE -fno-exceptions -fno-rtti -Wall -Wextra -Wshadow)
endif()

add_executable(round_trip tools/round_trip.cpp)
target_link_libraries(round_trip holeshot_core)
