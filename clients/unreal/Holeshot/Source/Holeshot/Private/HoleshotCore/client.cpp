#include "HoleshotCore/client.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "HoleshotCore/watchdog.h"
#include "socket.h"
#include "wire.h"

namespace holeshot {
namespace {

constexpr double kRetryDelayS = 0.2;
constexpr double kRetryDelayAfterRefusalS = 2;
constexpr double kPongTimeoutS = 5;
constexpr double kWarmupTimeoutS = 150;
constexpr double kReplyTimeoutS = 1;  // past a deadline
constexpr double kPingIntervalS = 1;
constexpr double kDegradedPingIntervalS = 0.1;  // while replies are not `ok`: our clock may have stepped
constexpr int kPingCount = 5;

bool is_padded(const Image& image) {
  return image.encoding != Encoding::jpeg && image.row_bytes > row_bytes(image);
}

void copy_pixels(const Image& image, std::vector<std::uint8_t>& pixels) {
  pixels.resize(payload_bytes(image));
  const bool padded = is_padded(image);
  const std::size_t size = padded ? row_bytes(image) : pixels.size();
  for (std::size_t row = 0; row * size < pixels.size(); ++row)
    std::memcpy(&pixels[row * size], image.data + row * image.row_bytes, size);
}

}  // namespace

struct Client::State {
  enum class Phase { disconnected, pinging, awaiting_welcome, connected };

  State(int bridge_port, const Hello& initial_hello)
      : port(bridge_port), hello(initial_hello), watchdog(initial_hello) {}

  int port;
  Hello hello;
  Socket socket;
  Watchdog watchdog;
  Phase phase = Phase::disconnected;
  double phase_timeout_s = 0;
  double round_trip_s = 0;
  double pinged_s = 0;
  double ping_interval_s = kPingIntervalS;
  double ping_excess_s = -1;  // the last ping's round trip above the minimum, or -1
  bool is_ping_pending = false;
  std::string resume_token;
  int pong_count = 0;
  bool failed = false;
  bool was_connected = false;
  std::string trouble = "not connected yet";
  std::string receive_buffer, send_buffer;
  std::size_t send_offset = 0;

  struct SentFrame {
    std::int64_t id;
    double sent_s;
  };
  std::deque<SentFrame> unanswered;
  std::int64_t frame_count = 0;
  std::int64_t next_gate = -1;
  std::int64_t queued_frame_id = 0;
  Frame queued_frame;
  std::vector<std::uint8_t> queued_pixels;

  void disconnect(const std::string& cause, double retry_delay_s = kRetryDelayS) {
    socket.close();
    phase = Phase::disconnected;
    // In lockstep a new instance of the policy would not repeat the run.
    phase_timeout_s = hello.lockstep && was_connected ? kNever : now_s() + retry_delay_s;
    trouble = cause;
    failed = true;
    receive_buffer.clear();
    send_buffer.clear();
    unanswered.clear();
    send_offset = 0;
    queued_frame_id = 0;
  }

  void handle_connection_error(const char* reason) {
    const std::string address = "127.0.0.1:" + std::to_string(port);
    disconnect(phase == Phase::connected ? "lost the bridge at " + address + ": " + reason
                                : "no bridge at " + address + " (" + reason +
                                      "); start `holeshot serve`, or the tunnel to it");
  }

  void start_connecting(double time_s) {
    if (!socket.open(port)) return handle_connection_error("cannot connect");
    phase = Phase::pinging;
    phase_timeout_s = time_s + kPongTimeoutS;
    round_trip_s = 60;
    pong_count = 0;
    ping_excess_s = -1;
    is_ping_pending = false;
    send_buffer = pack_ping(pinged_s = time_s);
  }

  void flush() {
    if (send_buffer.empty()) return;
    const std::ptrdiff_t count = socket.write(&send_buffer[send_offset], send_buffer.size() - send_offset);
    if (count < 0) return handle_connection_error("the connection failed");
    if ((send_offset += count) == send_buffer.size()) {
      send_buffer.clear();
      send_offset = 0;
    }
  }

  // More unanswered frames than this would only add queueing delay.
  bool can_send() const {
    return send_buffer.empty() && unanswered.size() < 2 + hello.budget_s * hello.fps;
  }

  // Writes the pixels without a copy, and buffers only what the socket does not accept.
  void write_frame(const Frame& frame, std::int64_t id) {
    const double time_s = now_s();
    std::string header;
    if (time_s - pinged_s > ping_interval_s && !is_ping_pending) {
      is_ping_pending = true;
      pinged_s = time_s;
      header = pack_ping(time_s, ping_excess_s);
    }
    header += pack_frame(frame, id, hello.odometry, next_gate, time_s);
    const std::size_t size = payload_bytes(frame.image);
    const std::ptrdiff_t count = socket.write(header.data(), header.size(), frame.image.data, size);
    if (count < 0) return handle_connection_error("the connection failed");
    const std::size_t sent = static_cast<std::size_t>(count);
    const std::size_t header_bytes_sent = sent < header.size() ? sent : header.size();
    const std::size_t pixel_bytes_sent = sent - header_bytes_sent;
    send_buffer.assign(header, header_bytes_sent, std::string::npos);
    send_buffer.append(reinterpret_cast<const char*>(frame.image.data) + pixel_bytes_sent, size - pixel_bytes_sent);
    unanswered.push_back({id, time_s});
  }

  void write_queued_frame() {
    if (!queued_frame_id || !can_send()) return;
    const std::int64_t id = queued_frame_id;
    queued_frame_id = 0;
    write_frame(queued_frame, id);
  }

  bool handle_message(IncomingMessage& message, double time_s) {
    Reply& reply = message.reply;
    if (message.type == "reply") {
      while (!unanswered.empty() && unanswered.front().id <= reply.frame_id) unanswered.pop_front();
      hello.policy = reply.policy;
      if (reply.next_gate >= 0) next_gate = reply.next_gate;
      ping_interval_s = reply.status == Status::ok ? kPingIntervalS : kDegradedPingIntervalS;
      return watchdog.accept(reply, time_s);
    }
    if (message.type == "pong" && phase == Phase::pinging) {
      round_trip_s = std::min(round_trip_s, time_s - pinged_s);
      send_buffer += ++pong_count < kPingCount ? pack_ping(pinged_s = now_s())
                                 : pack_hello(hello, round_trip_s, was_connected, resume_token);
      if (pong_count == kPingCount) {
        phase = Phase::awaiting_welcome;
        phase_timeout_s = time_s + kWarmupTimeoutS;
      }
    } else if (message.type == "pong") {
      is_ping_pending = false;
      ping_excess_s = std::max(time_s - pinged_s - round_trip_s, 0.0);
    } else if (message.type == "welcome" && message.budget_s > 0) {
      phase = Phase::connected;
      was_connected = true;
      resume_token = message.resume_token;
      hello.policy = reply.policy;
      hello.budget_s = message.budget_s;
      trouble.clear();
    } else if (message.type == "notice") {
      trouble = reply.cause;
    } else if (message.type == "error") {
      disconnect(reply.cause, kRetryDelayAfterRefusalS);
    }
    return false;
  }

  bool receive_reply(Reply& reply) {
    IncomingMessage message;
    while (phase != Phase::disconnected) {
      const UnpackResult result = unpack(receive_buffer, message);
      if (result == UnpackResult::invalid) {
        handle_connection_error("it sent bytes that are not holeshot's");
      } else if (result == UnpackResult::incomplete) {
        char bytes[4096];
        const std::ptrdiff_t count = socket.read(bytes, sizeof bytes);
        if (count < 0) handle_connection_error("the connection was closed");
        if (count <= 0) break;
        receive_buffer.append(bytes, static_cast<std::size_t>(count));
      } else if (handle_message(message, now_s())) {
        reply = message.reply;
        return true;
      }
    }
    return false;
  }

  void check_timeouts(double time_s) {
    if (phase == Phase::disconnected) {
      if (time_s >= phase_timeout_s) start_connecting(time_s);
    } else if (phase != Phase::connected) {
      if (time_s > phase_timeout_s) handle_connection_error("the handshake timed out");
    } else if (!hello.lockstep && !unanswered.empty() &&
               time_s - unanswered.front().sent_s > hello.budget_s + kReplyTimeoutS) {
      handle_connection_error("no reply within 1 s of a deadline");
    }
  }
};

Client::Client(int port, const Hello& hello) : state_(new State(port, hello)) {}

// Without the goodbye, the bridge keeps the flight for a reconnect until its resume timeout.
Client::~Client() {
  if (!flying() || state_->resume_token.empty()) return;
  state_->send_buffer += pack_goodbye();
  state_->flush();
  char discarded[4096];  // closing with unread bytes would reset the connection
  while (flying() && state_->socket.read(discarded, sizeof discarded) > 0) {
  }
}

void Client::enable_hold_timer() { state_->watchdog.has_hold_timer = true; }

bool Client::flying() const { return state_->phase == State::Phase::connected; }

const std::string& Client::trouble() const { return state_->trouble; }

bool Client::connect(double timeout_s) {
  const double end_s = now_s() + timeout_s;
  Reply unused;
  for (state_->failed = false; now_s() < end_s; sleep_on(wake(), 0.05)) {
    poll(unused);
    if (flying() || state_->failed) break;
  }
  return flying();
}

std::int64_t Client::send(const Frame& frame) {
  State& state = *state_;
  const std::int64_t id = ++state.frame_count;
  const bool is_connected = flying();
  const double due_s =
      state.hello.lockstep ? kNever : frame.taken_s + state.hello.budget_s - kWakeS;
  state.watchdog.open(id, frame, is_connected ? due_s : frame.taken_s, now_s());
  if (!is_connected) return id;
  state.queued_frame_id = 0;
  if (state.can_send() && !is_padded(frame.image)) {
    state.write_frame(frame, id);
    return id;
  }
  copy_pixels(frame.image, state.queued_pixels);
  state.queued_frame = frame;
  state.queued_frame.image.data = state.queued_pixels.data();
  state.queued_frame_id = id;
  state.write_queued_frame();
  return id;
}

bool Client::poll(Reply& reply) {
  State& state = *state_;
  const bool has_reply = state.receive_reply(reply);
  const double time_s = now_s();
  state.check_timeouts(time_s);
  state.flush();
  state.write_queued_frame();
  if (has_reply) return true;
  const bool has_lockstep_failed = state.hello.lockstep && !flying();
  if (!state.watchdog.expire(has_lockstep_failed ? kNever : time_s, reply) &&
      !state.watchdog.expire_hold(time_s, reply))
    return false;
  if (has_lockstep_failed) reply.latency_s = 0;
  reply.policy = state.hello.policy;
  if (!flying()) {
    reply.cause = state.trouble;
  } else if (reply.cause.empty()) {
    reply.cause = "no reply came from the bridge in time";
  }
  return true;
}

Reply Client::step(const Frame& frame) {
  const std::int64_t id = send(frame);
  for (Reply reply;;) {
    if (!poll(reply)) {
      sleep_on(wake(), 0.05);
    } else if (reply.frame_id == id) {
      return reply;
    }
  }
}

Client::Wake Client::wake() const {
  return {state_->socket.handle(), !state_->send_buffer.empty(), state_->watchdog.next_due_s()};
}

void Client::sleep_on(const Wake& wake, double longest_s) {
  const double timeout_s = std::min(wake.due_s - now_s(), longest_s);
  if (timeout_s > 0) Socket::wait(wake.socket, wake.writing, timeout_s);
}

}  // namespace holeshot
