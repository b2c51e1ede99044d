// An optimizer's state in 16 or 8 bits. Only integers are computed, so every device gives the same
// bits.
//
// A byte stands for a float that keeps 3 bits of its mantissa, counted down from the largest in its
// block. That spans 32 octaves, or 16 if the block has a negative value and so needs a sign. A
// value that has been read back is stored exactly, and is a bf16 too.
#pragma once

#include "kernels/launch.hpp"
#include "runtime/portable.hpp"

namespace lockstep::kernels {

inline constexpr int64_t kStateBlock = 256;

/// Rounds each value up or down at random, so that changes below the last place add up.
struct PackState {
  static constexpr const char* kName = "pack_state";
  View values;  // flat fp32
  View codes;   // as many, in bf16 or uint8
  View scales;  // for uint8: an int32 for each block
  uint64_t key;
  int64_t first;  // the place of values[0] in its parameter, a multiple of the block
};

/// For uint8 codes.
struct UnpackState {
  static constexpr const char* kName = "unpack_state";
  View codes;
  View scales;
  View values;
};

// A `word` is the bits of an fp32 value.
namespace state_code {

inline constexpr int kDropped = 20;  // of a word's bits
inline constexpr uint32_t kSign = 0x80000000U;

LOCKSTEP_PORTABLE uint32_t noise(uint32_t block_key, uint32_t place) {
  uint32_t x = block_key + place * 0x9E3779B9U;
  x = (x ^ (x >> 16)) * 0x7FEB352DU;
  x = (x ^ (x >> 15)) * 0x846CA68BU;
  return x ^ (x >> 16);
}

/// Every NaN becomes the one whose kept bits say that it is one, and that no rounding moves.
LOCKSTEP_PORTABLE uint32_t magnitude(uint32_t word) {
  return (word & ~kSign) > 0x7F800000U ? 0x7FC00000U : word & ~kSign;
}

/// 1 for a value below zero, which -0 is not.
LOCKSTEP_PORTABLE uint32_t is_negative(uint32_t word) { return word > kSign ? 1 : 0; }

LOCKSTEP_PORTABLE uint16_t to_bf16(uint32_t word, uint32_t random) {
  return static_cast<uint16_t>(((magnitude(word) + (random >> 16)) | (word & kSign)) >> 16);
}

/// The kept bits that the code 0 would have, doubled, plus 1 if codes have a sign.
LOCKSTEP_PORTABLE int32_t scale_for(uint32_t largest_magnitude, uint32_t has_sign) {
  const auto top = static_cast<int32_t>((largest_magnitude + (1U << kDropped) - 1) >> kDropped);
  return (top - (has_sign != 0 ? 127 : 255)) * 2 + static_cast<int32_t>(has_sign);
}

/// Without a sign, what is too small takes the least code and not 0: an update may divide by it.
LOCKSTEP_PORTABLE uint8_t to_byte(uint32_t word, uint32_t random, int32_t scale) {
  const auto kept =
      static_cast<int32_t>((magnitude(word) + (random >> (32 - kDropped))) >> kDropped);
  const int32_t least = 1 - (scale & 1);
  const int32_t above = kept - (scale >> 1);
  const int32_t code = kept == 0 ? 0 : above < least ? least : above;
  return static_cast<uint8_t>(code == 0 ? 0 : code | static_cast<int32_t>(word >> 31 << 7));
}

LOCKSTEP_PORTABLE uint32_t from_byte(uint32_t byte, int32_t scale) {
  const uint32_t sign = byte & static_cast<uint32_t>(scale & 1) << 7;
  const uint32_t code = byte ^ sign;
  return code == 0 ? 0 : (code + static_cast<uint32_t>(scale >> 1)) << kDropped | sign << 24;
}

}  // namespace state_code
}  // namespace lockstep::kernels
