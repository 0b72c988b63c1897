#include "wire.h"

#include <cmath>

#include "floating_point.h"
#include "msgpack.h"

namespace holeshot {
namespace {

constexpr std::size_t kPrefixBytes = 8, kMaxHeaderBytes = 256 << 10;

std::string add_length_prefix(const Writer& header, std::size_t payload) {
  std::string bytes;
  for (std::size_t size : {header.bytes.size(), payload})
    for (int shift = 0; shift < 32; shift += 8) bytes += static_cast<char>(size >> shift & 0xff);
  return bytes + header.bytes;
}

std::size_t read_length(const std::string& bytes, std::size_t offset) {
  std::size_t size = 0;
  for (std::size_t i = 4; i--;) size = size << 8 | static_cast<unsigned char>(bytes[offset + i]);
  return size;
}

void write_camera(Writer& writer, const Camera& camera) {
  Writer::Map map(writer);
  map["width"].integer(camera.width);
  map["height"].integer(camera.height);
  map["fx"].number(camera.fx);
  map["fy"].number(camera.fy);
  map["cx"].number(camera.cx);
  map["cy"].number(camera.cy);
  map["tilt_rad"].number(camera.tilt_rad);
}

void write_vehicle(Writer& writer, const Vehicle& vehicle) {
  Writer::Map map(writer);
  map["max_thrust_mps2"].number(vehicle.max_thrust_mps2);
  map["max_rates_radps"].numbers(vehicle.max_rates_radps);
  map["stick_tilt_rad"].number(vehicle.stick_tilt_rad);
  map["stick_climb_mps"].number(vehicle.stick_climb_mps);
  map["stick_yaw_radps"].number(vehicle.stick_yaw_radps);
  map["radius_m"].number(vehicle.radius_m);
  map["drag_per_s"].number(vehicle.drag_per_s);
  map["response_s"].number(vehicle.response_s);
}

void write_course(Writer& writer, const Course& course) {
  static const char* const kShapes[] = {"square", "round", "waypoint"};
  Writer::Map map(writer);
  map["laps"].integer(course.laps);
  map["prior_error_m"].number(course.prior_error_m);
  if (course.speed_mps > 0) map["speed_mps"].number(course.speed_mps);
  map["gates"].list(course.gates.size());
  for (const Gate& gate : course.gates) {
    Writer::Map entry(writer);
    entry["position_m"].numbers(gate.position_m);
    entry["yaw_rad"].number(gate.yaw_rad);
    entry["size_m"].number(gate.size_m);
    entry["frame_m"].number(gate.frame_m);
    entry["shape"].text(kShapes[static_cast<int>(gate.shape)]);
    if (gate.height_m > 0) entry["height_m"].number(gate.height_m);
    entry["pitch_rad"].number(gate.pitch_rad);
    entry["roll_rad"].number(gate.roll_rad);
  }
}

void read_control(Reader& reader, Control& control) {
  int found = 0;
  for (std::uint64_t remaining = reader.map(); remaining && !reader.failed; --remaining) {
    const std::string key = reader.text();
    if (key == "kind") {
      const std::string kind = reader.text();
      control.is_rates = kind == "rates";
      found |= control.is_rates || kind == "sticks" ? 1 : 0;
    } else if (key == "values") {
      found |= reader.list() == 4 ? 2 : 0;
      for (double& value : control.values) {
        value = reader.number();
        if (!is_finite(value) || std::fabs(value) > 100) reader.failed = true;
      }
    } else {
      reader.skip();
    }
  }
  if (found != 3) reader.failed = true;
}

std::int64_t read_count(Reader& reader) {
  const double value = reader.number();
  if (!is_finite(value) || value < 0 || value >= 9e18) reader.failed = true;
  return reader.failed ? 0 : static_cast<std::int64_t>(value);
}

void read_header(Reader& reader, IncomingMessage& message) {
  Reply& reply = message.reply;
  bool has_control = false;
  for (std::uint64_t remaining = reader.map(); remaining && !reader.failed; --remaining) {
    const std::string key = reader.text();
    if (reader.consume_nil()) continue;
    if (key == "type") {
      message.type = reader.text();
    } else if (key == "frame_id") {
      reply.frame_id = read_count(reader);
    } else if (key == "control") {
      read_control(reader, reply.control);
      has_control = true;
    } else if (key == "chunk") {
      for (std::uint64_t count = reader.list(); count && !reader.failed; --count) {
        reply.chunk.emplace_back();
        read_control(reader, reply.chunk.back());
      }
    } else if (key == "status") {  // one that we do not know is not flown
      const std::string status = reader.text();
      reply.status = status == "ok" ? Status::ok : status == "late" ? Status::late : Status::failsafe;
    } else if (key == "policy") {
      reply.policy = reader.text();
    } else if (key == "cause" || key == "text") {
      reply.cause = reader.text();
    } else if (key == "next_gate") {
      reply.next_gate = read_count(reader);
    } else if (key == "budget_s") {
      message.budget_s = reader.number();
    } else if (key == "resume_token") {
      message.resume_token = reader.text();
    } else if (key == "sent_s") {
      message.sent_s = reader.number();
    } else {
      reader.skip();
    }
  }
  if (message.type == "reply" && !has_control) reader.failed = true;
}

}  // namespace

std::string pack_ping(double sent_s, double previous_excess_s) {
  Writer writer;
  Writer::Map map(writer);
  map["type"].text("ping");
  map["sent_s"].number(sent_s);
  if (previous_excess_s >= 0) map["previous_excess_s"].number(previous_excess_s);
  return add_length_prefix(writer, 0);
}

std::string pack_goodbye() {
  Writer writer;
  Writer::Map map(writer);
  map["type"].text("goodbye");
  return add_length_prefix(writer, 0);
}

std::string pack_hello(const Hello& hello, double round_trip_s, bool airborne,
                       const std::string& resume_token) {
  Writer writer;
  Writer::Map map(writer);
  map["type"].text("hello");
  map["version"].integer(1);
  if (!hello.policy.empty()) map["policy"].text(hello.policy);
  map["name"].text(hello.name);
  map["fps"].number(hello.fps);
  map["round_trip_s"].number(round_trip_s);
  if (hello.budget_s > 0) map["budget_s"].number(hello.budget_s);
  map["lockstep"].boolean(hello.lockstep);
  map["resumable"].boolean(!hello.lockstep);
  map["airborne"].boolean(airborne);
  if (!resume_token.empty()) map["resume_token"].text(resume_token);
  map["odometry"].boolean(hello.odometry);
  map["controls"].list((hello.takes_sticks ? 1 : 0) + (hello.takes_rates ? 1 : 0));
  if (hello.takes_sticks) writer.text("sticks");
  if (hello.takes_rates) writer.text("rates");
  if (hello.camera.width) write_camera(map["camera"], hello.camera);
  write_vehicle(map["vehicle"], hello.vehicle);
  if (!hello.course.gates.empty()) write_course(map["course"], hello.course);
  return add_length_prefix(writer, 0);
}

std::string pack_frame(const Frame& frame, std::int64_t id, bool odometry, std::int64_t next_gate,
                       double sent_s) {
  static const char* const kEncodings[] = {"rgb", "bgra", "jpeg"};
  Writer writer;
  Writer::Map map(writer);
  map["type"].text("frame");
  map["id"].integer(id);
  map["width"].integer(frame.image.width);
  map["height"].integer(frame.image.height);
  map["encoding"].text(kEncodings[static_cast<int>(frame.image.encoding)]);
  map["captured_s"].number(frame.captured_s);
  map["sent_s"].number(sent_s);
  map["age_s"].number(sent_s > frame.taken_s ? sent_s - frame.taken_s : 0);
  if (next_gate >= 0) map["next_gate"].integer(next_gate);
  if (odometry) {
    Writer::Map state(map["odometry"]);
    state["position_m"].numbers(frame.odometry.position_m);
    state["velocity_mps"].numbers(frame.odometry.velocity_mps);
    state["world_from_body"].numbers(frame.odometry.world_from_body);
    state["rates_radps"].numbers(frame.odometry.rates_radps);
  }
  return add_length_prefix(writer, payload_bytes(frame.image));
}

std::size_t row_bytes(const Image& image) {
  return static_cast<std::size_t>(image.width) * (image.encoding == Encoding::rgb ? 3 : 4);
}

std::size_t payload_bytes(const Image& image) {
  return image.encoding == Encoding::jpeg ? image.jpeg_bytes : row_bytes(image) * image.height;
}

UnpackResult unpack(std::string& bytes, IncomingMessage& message) {
  if (bytes.size() < kPrefixBytes) return UnpackResult::incomplete;
  const std::size_t header = read_length(bytes, 0), payload = read_length(bytes, 4);
  if (header > kMaxHeaderBytes || payload > kMaxHeaderBytes) return UnpackResult::invalid;
  if (bytes.size() < kPrefixBytes + header + payload) return UnpackResult::incomplete;
  Reader reader(bytes.data() + kPrefixBytes, header);
  message = IncomingMessage();
  read_header(reader, message);
  bytes.erase(0, kPrefixBytes + header + payload);
  return reader.failed ? UnpackResult::invalid : UnpackResult::message;
}

}  // namespace holeshot
