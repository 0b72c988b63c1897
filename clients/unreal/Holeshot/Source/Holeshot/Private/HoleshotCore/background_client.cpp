#include "HoleshotCore/background_client.h"

#include <algorithm>

#include "HoleshotCore/watchdog.h"

namespace holeshot {

BackgroundClient::BackgroundClient(int port, const Hello& hello)
    : client_(port, hello),
      period_s_(hello.lockstep ? kNever : 1 / hello.fps),
      max_reply_age_s_(2 * period_s_ + kHoldS),
      failsafe_control_(get_failsafe_control(hello)),
      thread_(&BackgroundClient::run, this) {}

BackgroundClient::~BackgroundClient() {
  stopping_ = true;
  thread_.join();
}

std::int64_t BackgroundClient::send(const Frame& frame) {
  std::lock_guard<std::mutex> lock(client_mutex_);
  max_reply_age_s_ = 2 * std::max(period_s_, frame.interval_s) + kHoldS;
  return client_.send(frame);
}

Reply BackgroundClient::current() const {
  std::lock_guard<std::mutex> lock(reply_mutex_);
  if (reply_.frame_id && now_s() - replied_s_ < max_reply_age_s_) return reply_;
  Reply failsafe;  // before the first reply, or if the background thread is not being scheduled
  failsafe.control = failsafe_control_;
  failsafe.frame_id = reply_.frame_id;
  failsafe.cause = flying_ ? "no frame from the camera" : trouble_;
  return failsafe;
}

std::string BackgroundClient::trouble() const {
  std::lock_guard<std::mutex> lock(reply_mutex_);
  return trouble_;
}

void BackgroundClient::run() {
  {
    std::lock_guard<std::mutex> lock(client_mutex_);
    client_.enable_hold_timer();
  }
  while (!stopping_) {
    Client::Wake wake;
    {
      std::lock_guard<std::mutex> lock(client_mutex_);
      for (Reply reply; client_.poll(reply);) {
        std::lock_guard<std::mutex> reply_lock(reply_mutex_);
        reply_ = reply;
        replied_s_ = now_s();
      }
      wake = client_.wake();
      std::lock_guard<std::mutex> reply_lock(reply_mutex_);
      trouble_ = client_.trouble();
      flying_ = client_.flying();
    }
    Client::sleep_on(wake, 0.002);  // short, since another thread may send meanwhile
  }
}

}  // namespace holeshot
