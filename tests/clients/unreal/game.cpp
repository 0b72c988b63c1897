// What the Unreal component does with the core, as C functions for test_core.py to call.
// All that goes in and out is in Unreal's own units and axes.
#include <cstdio>

#include "HoleshotCore/axes.h"
#include "HoleshotCore/background_client.h"
#include "HoleshotCore/watchdog.h"

using namespace holeshot;

namespace {

struct ControlSnapshot {
  double frame_id, status, is_rates, values[4], next_gate;
  char policy[64], cause[400];
};

void write_snapshot(const Reply& reply, ControlSnapshot* snapshot) {
  const auto& values = reply.control.values;
  const bool rates = reply.control.is_rates;
  const Vector rest = rates ? unreal_local_spin(reply.control) : Vector{values[1], values[2], values[3]};
  *snapshot = {double(reply.frame_id), double(reply.status), double(rates),
            {values[0], rest[0], rest[1], rest[2]}, double(reply.next_gate), "", ""};
  std::snprintf(snapshot->policy, sizeof snapshot->policy, "%s", reply.policy.c_str());
  std::snprintf(snapshot->cause, sizeof snapshot->cause, "%s", reply.cause.c_str());
}

Vector to_vector(const double* values) { return {values[0], values[1], values[2]}; }

}  // namespace

extern "C" {

// `lens` is width, height, field of view and pitch; each gate is a location, yaw, opening and frame.
void* open_flight(int port, const char* policy, double budget_s, const double* lens,
                  const double* gates, int count) {
  Hello hello;
  hello.policy = policy;
  hello.lockstep = budget_s == 0;
  hello.budget_s = budget_s;
  hello.fps = 30;
  hello.odometry = true;
  hello.camera = camera_from_unreal(int(lens[0]), int(lens[1]), lens[2], lens[3]);
  hello.course.speed_mps = 4;
  for (; count--; gates += 6)
    hello.course.gates.push_back(gate_from_unreal(to_vector(gates), gates[3], gates[4], gates[5]));
  return new BackgroundClient(port, hello);
}

void close_flight(BackgroundClient* client) { delete client; }

int is_flying(BackgroundClient* client) { return client->flying(); }

// `state` is the time, location, velocity, quaternion and local spin.
int send_frame(BackgroundClient* client, const std::uint8_t* pixels, int width, int height,
               int row_bytes, int jpeg_bytes, const double* state) {
  Frame frame;
  const Encoding encoding = jpeg_bytes ? Encoding::jpeg : Encoding::bgra;
  frame.image = {pixels, width, height, encoding, std::size_t(row_bytes), std::size_t(jpeg_bytes)};
  frame.captured_s = state[0];
  frame.taken_s = now_s();
  const Quaternion quat{state[7], state[8], state[9], state[10]};
  frame.odometry = odometry_from_unreal(to_vector(state + 1), to_vector(state + 4), quat, to_vector(state + 11));
  return int(client->send(frame));
}

void get_control(BackgroundClient* client, ControlSnapshot* snapshot) { write_snapshot(client->current(), snapshot); }

// Runs a watchdog on a virtual clock. The functions that return int give 1 if there is a reply.
void* open_watchdog(int takes_sticks, int has_hold_timer) {
  Hello hello;
  hello.takes_sticks = takes_sticks != 0;
  hello.odometry = true;
  Watchdog* watchdog = new Watchdog(hello);
  watchdog->has_hold_timer = has_hold_timer != 0;
  return watchdog;
}

void close_watchdog(Watchdog* watchdog) { delete watchdog; }

void open_frame(Watchdog* watchdog, int id, double time_s, double due_s, const double* attitude) {
  Frame frame;
  frame.taken_s = time_s;
  frame.odometry.world_from_body = {attitude[0], attitude[1], attitude[2], attitude[3]};
  watchdog->open(id, frame, due_s, time_s);
}

int accept_reply(Watchdog* watchdog, int id, int status, const double* rates, double time_s,
                 int chunk_length, ControlSnapshot* snapshot) {
  Reply reply;
  reply.frame_id = id;
  reply.status = static_cast<Status>(status);
  reply.control = {true, {rates[0], rates[1], rates[2], rates[3]}};
  for (int index = 1; index <= chunk_length; ++index)
    reply.chunk.push_back({true, {index / 8.0, 0, 0, 1}});
  if (!watchdog->accept(reply, time_s)) return 0;
  write_snapshot(reply, snapshot);
  return 1;
}

int expire_frame_or_hold(Watchdog* watchdog, double time_s, ControlSnapshot* snapshot) {
  Reply reply;
  if (!watchdog->expire(time_s, reply) && !watchdog->expire_hold(time_s, reply)) return 0;
  write_snapshot(reply, snapshot);
  return 1;
}
}
