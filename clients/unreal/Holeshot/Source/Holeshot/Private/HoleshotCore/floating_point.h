#pragma once

#include <cstdint>
#include <cstring>

namespace holeshot {

// Tests the exponent's bits, because the engine's /fp:fast may remove comparisons with NaN.
inline bool is_finite(double value) {
  std::uint64_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return (bits >> 52 & 0x7ff) != 0x7ff;
}

}  // namespace holeshot
