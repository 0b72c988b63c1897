// The values of docs/protocol.md. Metres, seconds and radians; x forward, y left, z up.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

// Lets a game's own module link to the core inside the plug-in's shared library.
#if !defined(HOLESHOT_CORE_EXPORTS)
#define HOLESHOT_CORE_API
#elif defined(_WIN32)
#define HOLESHOT_CORE_API __declspec(dllexport)
#else
#define HOLESHOT_CORE_API __attribute__((visibility("default")))
#endif

namespace holeshot {

using Vector = std::array<double, 3>;
using Quaternion = std::array<double, 4>;  // x, y, z, w

// The monotonic clock of Frame::taken_s.
HOLESHOT_CORE_API double now_s();

struct Camera {  // a pinhole; a width of 0 means that it is not known
  int width = 0, height = 0;
  double fx = 0, fy = 0, cx = 0, cy = 0, tilt_rad = 0;
};

struct Vehicle {
  double max_thrust_mps2 = 32.4;
  Vector max_rates_radps{{15, 15, 5}};
  double stick_tilt_rad = 0.6, stick_climb_mps = 3, stick_yaw_radps = 3;
  double radius_m = 0.15, drag_per_s = 0, response_s = 0.035;
};

enum class GateShape { square, round, waypoint };

struct Gate {
  Vector position_m{};
  double yaw_rad = 0, size_m = 1, frame_m = 0.1;
  GateShape shape = GateShape::square;
  double height_m = 0;   // 0 means `size_m`
  double pitch_rad = 0;  // positive is nose down
  double roll_rad = 0;
};

struct Course {  // with no gates, none is sent
  std::vector<Gate> gates;
  int laps = 1;
  double prior_error_m = 1;
  double speed_mps = 0;  // 0 leaves it to the policy
};

struct Hello {
  std::string policy, name;  // an empty policy asks for the bridge's default
  double fps = 60;
  double budget_s = 0;  // 0 leaves it to the bridge
  bool lockstep = false, odometry = false, takes_sticks = true, takes_rates = true;
  Camera camera;
  Vehicle vehicle;
  Course course;
};

struct Odometry {
  Vector position_m{}, velocity_mps{};
  Quaternion world_from_body{{0, 0, 0, 1}};
  Vector rates_radps{};  // body axes
};

enum class Encoding { rgb, bgra, jpeg };

struct Image {  // borrowed only for the call that takes it
  const std::uint8_t* data = nullptr;
  int width = 0, height = 0;
  Encoding encoding = Encoding::bgra;
  std::size_t row_bytes = 0;   // 0 if the rows have no padding
  std::size_t jpeg_bytes = 0;  // of a JPEG
};

struct Frame {
  Image image;
  double captured_s = 0;  // the game's clock
  double taken_s = 0;     // the same moment by now_s(); the deadline runs from it
  Odometry odometry;      // sent if the Hello says so
  double interval_s = 0;  // until the next frame, if that is longer than 1 / Hello::fps
};

enum class Status { ok, late, failsafe };

struct Control {
  bool is_rates = false;
  // Sticks: throttle, roll, pitch, yaw. Rates: thrust, then rad/s about body x, y and z.
  std::array<double, 4> values{};
};

struct Reply {
  std::int64_t frame_id = 0;
  Status status = Status::failsafe;
  Control control;
  std::string policy, cause;
  std::int64_t next_gate = -1;  // -1 if the policy does not count gates
  double latency_s = 0;
  std::vector<Control> chunk;  // for the following frame periods; the watchdog plays them
};

}  // namespace holeshot
