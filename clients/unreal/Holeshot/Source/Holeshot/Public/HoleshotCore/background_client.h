// A Client that a game can use from any thread. No method waits for the bridge.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "HoleshotCore/client.h"

namespace holeshot {

class HOLESHOT_CORE_API BackgroundClient {
 public:
  BackgroundClient(int port, const Hello& hello);
  ~BackgroundClient();

  std::int64_t send(const Frame& frame);
  // Returns the control to apply now. It decays to a failsafe when frames stop.
  Reply current() const;
  bool flying() const { return flying_; }
  std::string trouble() const;

 private:
  void run();

  Client client_;
  const double period_s_;
  std::atomic<double> max_reply_age_s_;
  const Control failsafe_control_;
  std::mutex client_mutex_;
  mutable std::mutex reply_mutex_;  // separate, so that a game's tick never waits for a send
  Reply reply_;
  double replied_s_ = 0;
  std::string trouble_;
  std::atomic<bool> flying_{false}, stopping_{false};
  std::thread thread_;
};

}  // namespace holeshot
