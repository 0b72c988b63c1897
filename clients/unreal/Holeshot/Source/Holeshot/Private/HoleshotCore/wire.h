// Message encoding and decoding. No I/O.
#pragma once

#include "HoleshotCore/messages.h"

namespace holeshot {

// A `previous_excess_s` below 0 is left out.
std::string pack_ping(double sent_s, double previous_excess_s = -1);
std::string pack_hello(const Hello& hello, double round_trip_s, bool airborne,
                       const std::string& resume_token);
std::string pack_goodbye();
// Encodes the prefix and header. A `next_gate` below 0 is left out.
std::string pack_frame(const Frame& frame, std::int64_t id, bool odometry, std::int64_t next_gate,
                       double sent_s);
std::size_t row_bytes(const Image& image);  // without padding
std::size_t payload_bytes(const Image& image);

struct IncomingMessage {
  std::string type, resume_token;
  Reply reply;  // its `policy` is also a welcome's, and its `cause` an error's or a notice's text
  double budget_s = 0, sent_s = 0;
};

enum class UnpackResult { message, incomplete, invalid };
// Decodes the first message, if it is complete, and removes it from `bytes`.
UnpackResult unpack(std::string& bytes, IncomingMessage& message);

}  // namespace holeshot
