// One flight at a bridge on this machine. For a bridge elsewhere, see docs/unreal.md.
#pragma once

#include <memory>

#include "HoleshotCore/messages.h"

namespace holeshot {

// For one thread at a time. Only `connect`, `step` and `sleep_on` wait.
class HOLESHOT_CORE_API Client {
 public:
  Client(int port, const Hello& hello);
  ~Client();

  // Waits until the policy has warmed up. It is optional: `poll` connects and reconnects by itself.
  bool connect(double timeout_s);
  // Returns the frame's id. While the link is busy, only the newest frame waits.
  std::int64_t send(const Frame& frame);
  // Performs pending I/O and checks deadlines. True if there is a reply: the bridge's, or the watchdog's.
  bool poll(Reply& reply);
  // Sends a frame, and returns its control by its deadline.
  Reply step(const Frame& frame);

  // Makes `poll` also return replies between frames, which decay and then end the last control.
  void enable_hold_timer();

  bool flying() const;
  // The reason for being disconnected, or else the bridge's last notice.
  const std::string& trouble() const;

  // What to wait for before the next `poll`. Waiting on it needs no access to the client.
  struct Wake {
    std::intptr_t socket;
    bool writing;
    double due_s;
  };
  Wake wake() const;
  static void sleep_on(const Wake& wake, double longest_s);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace holeshot
