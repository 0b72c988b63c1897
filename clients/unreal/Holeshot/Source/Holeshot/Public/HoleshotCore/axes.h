// Unreal's centimetres and left-handed axes (x forward, y right, z up), to holeshot's and back.
#pragma once

#include <cmath>

#include "HoleshotCore/messages.h"

namespace holeshot {

constexpr double kRadiansPerDegree = 0.017453292519943295;

// A location or a velocity.
inline Vector from_unreal(const Vector& cm) { return {{cm[0] / 100, -cm[1] / 100, cm[2] / 100}}; }

// An angular velocity, in either direction: reflection reverses the sense of rotation.
inline Vector mirror_spin(const Vector& spin) { return {{-spin[0], spin[1], -spin[2]}}; }

// `local_spin` is in the body's own axes, in rad/s, as FQuat and the physics engine count it.
inline Odometry odometry_from_unreal(const Vector& location_cm, const Vector& velocity_cmps,
                                     const Quaternion& quat, const Vector& local_spin) {
  Odometry odometry;
  odometry.position_m = from_unreal(location_cm);
  odometry.velocity_mps = from_unreal(velocity_cmps);
  odometry.world_from_body = {{-quat[0], quat[1], -quat[2], quat[3]}};
  odometry.rates_radps = mirror_spin(local_spin);
  return odometry;
}

inline Vector unreal_local_spin(const Control& rates) {
  return mirror_spin({{rates.values[1], rates.values[2], rates.values[3]}});
}

inline Gate gate_from_unreal(const Vector& centre_cm, double yaw_deg, double opening_cm,
                             double frame_cm, double pitch_deg = 0, double roll_deg = 0) {
  Gate gate{from_unreal(centre_cm), -yaw_deg * kRadiansPerDegree, opening_cm / 100, frame_cm / 100};
  gate.pitch_rad = -pitch_deg * kRadiansPerDegree;
  gate.roll_rad = roll_deg * kRadiansPerDegree;
  return gate;
}

// Unreal's field of view is horizontal, and its positive pitch looks up.
inline Camera camera_from_unreal(int width, int height, double fov_deg, double pitch_deg) {
  const double focal = width / 2.0 / std::tan(fov_deg * kRadiansPerDegree / 2);
  const double cx = (width - 1) / 2.0, cy = (height - 1) / 2.0;
  return {width, height, focal, focal, cx, cy, pitch_deg * kRadiansPerDegree};
}

}  // namespace holeshot
