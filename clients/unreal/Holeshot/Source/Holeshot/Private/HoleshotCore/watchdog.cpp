#include "HoleshotCore/watchdog.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "floating_point.h"

namespace holeshot {
namespace {

// The same values as in the Python client.
constexpr double kGravityMps2 = 9.81;
constexpr double kLevelGainTimesDelay = 0.5;
constexpr double kDecayStepS = 0.0125;
constexpr double kMaxChunkAgeS = 0.5;
constexpr std::size_t kMaxPendingFrames = 256;

}  // namespace

double now_s() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Control get_failsafe_control(const Hello& hello, const Odometry* odometry) {
  Control control;
  if (hello.takes_sticks) return control;
  const Vehicle& vehicle = hello.vehicle;
  control.is_rates = true;
  control.values[0] = kGravityMps2 / vehicle.max_thrust_mps2;
  if (!odometry) return control;
  const Quaternion& q = odometry->world_from_body;
  // World z in body axes, scaled by the quaternion's squared norm.
  const double up_x = 2 * (q[0] * q[2] - q[3] * q[1]);
  const double up_y = 2 * (q[1] * q[2] + q[3] * q[0]);
  const double up_z = q[3] * q[3] - q[0] * q[0] - q[1] * q[1] + q[2] * q[2];
  if (!is_finite(up_x + up_y + up_z)) return control;
  const double up_xy = std::hypot(up_x, up_y);
  const double delay_s = vehicle.response_s + 2 / hello.fps;
  const double rate_radps = std::min({std::atan2(up_xy, up_z) * kLevelGainTimesDelay / delay_s,
                                      vehicle.max_rates_radps[0], vehicle.max_rates_radps[1]});
  control.values[1] = up_xy > 0 ? -rate_radps * up_y / up_xy : rate_radps;
  control.values[2] = up_xy > 0 ? rate_radps * up_x / up_xy : 0;
  return control;
}

void Watchdog::open(std::int64_t frame_id, const Frame& frame, double due_s, double time_s) {
  if (pending_frames_.size() >= kMaxPendingFrames) pending_frames_.pop_front();
  pending_frames_.push_back({frame_id, frame.taken_s, frame.captured_s, due_s, frame.odometry});
  const double interval_s = std::max(1 / hello_.fps, frame.interval_s);
  frame_overdue_s_ = time_s + interval_s + std::min(interval_s, kHoldS);
}

bool Watchdog::accept(Reply& reply, double time_s) {
  if (pending_frames_.empty() || reply.frame_id > pending_frames_.back().id) return false;
  while (pending_frames_.front().id < reply.frame_id) pending_frames_.pop_front();  // superseded
  const PendingFrame frame = pending_frames_.front();
  if (frame.id != reply.frame_id || time_s > frame.due_s) return false;
  pending_frames_.pop_front();
  reply.latency_s = time_s - frame.taken_s;
  replied_frame_id_ = frame.id;
  if (hello_.lockstep) return true;  // no deadlines: the bridge's reply is final
  chunk_.clear();
  if (reply.status == Status::ok) {
    if (!reply.chunk.empty()) {
      chunk_ = reply.chunk;
      chunk_.insert(chunk_.begin(), reply.control);
      chunk_frame_ = frame;
    }
    issue_ok(time_s, reply.control);
    return true;
  }
  // The bridge decays from the last `ok` that it sent, which may have been late here.
  if (reply.status == Status::failsafe) failsafe_s_ = -kNever;
  issue_fallback(time_s, &frame, reply);
  return true;
}

bool Watchdog::expire(double time_s, Reply& fallback) {
  const auto is_due = [&] {
    return !pending_frames_.empty() && pending_frames_.front().due_s <= time_s;
  };
  if (!is_due()) return false;
  PendingFrame frame = pending_frames_.front();
  for (; is_due(); pending_frames_.pop_front()) frame = pending_frames_.front();
  fallback = Reply();
  fallback.frame_id = replied_frame_id_ = frame.id;
  fallback.latency_s = time_s - frame.taken_s;
  if (time_s <= frame.due_s + kWakeS && play_chunk(frame, fallback.control)) {
    fallback.status = Status::ok;
    issue_ok(time_s, fallback.control);
  } else {
    issue_fallback(time_s, &frame, fallback);
  }
  return true;
}

bool Watchdog::expire_hold(double time_s, Reply& fallback) {
  if (time_s < hold_due_s()) return false;
  fallback = Reply();
  fallback.frame_id = replied_frame_id_;
  if (pending_frames_.empty() && time_s >= frame_overdue_s_)
    fallback.cause = "no frame from the camera";
  issue_fallback(time_s, nullptr, fallback);
  return true;
}

double Watchdog::next_due_s() const {
  return std::min(pending_frames_.empty() ? kNever : pending_frames_.front().due_s, hold_due_s());
}

// An `ok` lasts until the next frame is overdue.
double Watchdog::hold_due_s() const {
  if (!has_hold_timer || hello_.lockstep) return kNever;
  const double failsafe_s = status_ == Status::late ? failsafe_s_ - kWakeS : kNever;
  if (!pending_frames_.empty()) return failsafe_s;
  const double interval_s =
      status_ == Status::failsafe ? std::min(1 / hello_.fps, kHoldS) : kDecayStepS;
  return std::min(failsafe_s, std::max(frame_overdue_s_, replied_s_ + interval_s));
}

void Watchdog::issue_ok(double time_s, const Control& control) {
  last_ok_control_ = control;
  status_ = Status::ok;
  failsafe_s_ = time_s + kHoldS;
  replied_s_ = time_s;
}

// The game's clock selects the control, unless it stands still or was reset.
bool Watchdog::play_chunk(const PendingFrame& frame, Control& control) const {
  const double age_s = frame.taken_s - chunk_frame_.taken_s;
  const double game_elapsed_s = frame.captured_s - chunk_frame_.captured_s;
  const double elapsed_s = game_elapsed_s > 0 ? game_elapsed_s : std::max(age_s, 0.0);
  const double index = std::round(elapsed_s * hello_.fps);
  if (age_s > kMaxChunkAgeS || index >= static_cast<double>(chunk_.size())) return false;
  control = chunk_[static_cast<std::size_t>(index)];
  return true;
}

void Watchdog::issue_fallback(double time_s, const PendingFrame* frame, Reply& reply) {
  const double next_reply_s = time_s + (has_hold_timer ? kWakeS : 1 / hello_.fps);
  if (next_reply_s >= failsafe_s_ - 1e-9) {
    const bool has_attitude = hello_.odometry && frame && time_s - frame->taken_s <= 2 * kHoldS;
    failsafe_s_ = -kNever;
    status_ = Status::failsafe;
    reply.control = get_failsafe_control(hello_, has_attitude ? &frame->odometry : nullptr);
  } else {
    status_ = Status::late;
    reply.control = last_ok_control_;
    for (int axis = last_ok_control_.is_rates ? 1 : 3; axis < 4; ++axis)
      reply.control.values[axis] *= (failsafe_s_ - time_s) / kHoldS;
  }
  reply.status = status_;
  replied_s_ = time_s;
}

}  // namespace holeshot
