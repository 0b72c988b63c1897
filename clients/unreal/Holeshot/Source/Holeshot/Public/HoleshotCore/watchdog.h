// The client's deadline logic: a control by each deadline. Callers pass the time.
#pragma once

#include <deque>

#include "HoleshotCore/messages.h"

namespace holeshot {

constexpr double kHoldS = 0.05;  // from the last `ok` control to `failsafe`
constexpr double kWakeS = 0.0007;  // timers fire this long before a deadline
constexpr double kNever = 1e300;

// Centred sticks if the vehicle takes sticks. Otherwise hover thrust, with body rates that level
// the vehicle if `odometry` is not null.
HOLESHOT_CORE_API Control get_failsafe_control(const Hello& hello,
                                               const Odometry* odometry = nullptr);

// Gives each frame at most one reply, and ends a control kHoldS after the last `ok`.
class HOLESHOT_CORE_API Watchdog {
 public:
  explicit Watchdog(const Hello& hello) : hello_(hello) {}

  // Set it if `expire_hold` is called between frames. Otherwise a `late` control that would still
  // be applied kHoldS after the last `ok` becomes `failsafe` at once.
  bool has_hold_timer = false;

  void open(std::int64_t frame_id, const Frame& frame, double due_s, double time_s);
  // False if the frame is overdue or already has a reply, so that `reply` must be dropped.
  bool accept(Reply& reply, double time_s);
  // True, with the action chunk's control or a fallback, if a frame is due.
  bool expire(double time_s, Reply& fallback);
  // True, with an extra reply, if the applied control must decay or end between frames.
  bool expire_hold(double time_s, Reply& fallback);
  double next_due_s() const;

 private:
  struct PendingFrame {
    std::int64_t id;
    double taken_s, captured_s, due_s;
    Odometry odometry;
  };
  double hold_due_s() const;
  void issue_ok(double time_s, const Control& control);
  bool play_chunk(const PendingFrame& frame, Control& control) const;
  void issue_fallback(double time_s, const PendingFrame* frame, Reply& reply);

  Hello hello_;
  std::deque<PendingFrame> pending_frames_;
  std::vector<Control> chunk_;  // one control per frame period, from `chunk_frame_`
  PendingFrame chunk_frame_{};
  Control last_ok_control_;
  Status status_ = Status::failsafe;
  std::int64_t replied_frame_id_ = 0;
  double failsafe_s_ = -kNever;  // when `last_ok_control_` expires
  double replied_s_ = -kNever;
  double frame_overdue_s_ = kNever;  // when the camera counts as stopped
};

}  // namespace holeshot
