// What the data sets share.
#pragma once

#include <bit>
#include <cstdint>

#include "runtime/fail.hpp"
#include "runtime/philox.hpp"

namespace lockstep {

inline constexpr uint64_t kDataStream = 0x64617461;  // apart from the draws of weights and ops

inline void check_context(int64_t context) {
  if (context < 1) fail<InputError>("the context is {}, but must be at least 1", context);
}

inline void check_samples(int64_t first_sample, int64_t count) {
  if (first_sample < 0 || count < 1) {
    fail("load: cannot take {} samples from number {} on", count, first_sample);
  }
}

/// Element `index` of the shuffle of 0 to `size` - 1 that `key` selects, without a table. A Feistel
/// network permutes the next power of four, and is applied again while the result is too large.
inline int64_t permuted(int64_t index, int64_t size, uint64_t key) {
  constexpr int kRounds = 6;
  const int half_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(size)) + 1) / 2;
  const uint64_t half_mask = (uint64_t{1} << half_bits) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    for (int round = 0; round < kRounds; ++round) {
      const uint64_t low = value & half_mask;
      const uint64_t high = (value >> half_bits) ^ (mix(mix(key, round), low) & half_mask);
      value = low << half_bits | high;
    }
  } while (value >= static_cast<uint64_t>(size));
  return static_cast<int64_t>(value);
}

}  // namespace lockstep
