// Counter-based random numbers: a value is a function of a key and of where it is used, so it
// does not matter which rank or thread computes it, or when.
#pragma once

#include <cstdint>

#include "runtime/portable.hpp"

namespace lockstep {

struct RandomWords {
  uint32_t word[4];
};

/// Philox 4x32 with 10 rounds.
LOCKSTEP_PORTABLE RandomWords philox(uint64_t key, RandomWords counter) {
  auto key0 = static_cast<uint32_t>(key);
  auto key1 = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t a = uint64_t{0xD2511F53U} * counter.word[0];
    const uint64_t b = uint64_t{0xCD9E8D57U} * counter.word[2];
    counter = {{static_cast<uint32_t>(b >> 32) ^ counter.word[1] ^ key0, static_cast<uint32_t>(b),
                static_cast<uint32_t>(a >> 32) ^ counter.word[3] ^ key1, static_cast<uint32_t>(a)}};
    key0 += 0x9E3779B9U;
    key1 += 0xBB67AE85U;
  }
  return counter;
}

/// A new key from a key and a number.
LOCKSTEP_PORTABLE uint64_t mix(uint64_t key, uint64_t value) {
  uint64_t x = key * 0xD1342543DE82EF95ULL + (value + 1) * 0x9E3779B97F4A7C15ULL;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31);
}

/// Identifies one random tensor. Element (i0, ..., ik, column) takes
/// `random_word(row, column)`, where `row` is `key` mixed in turn with first_sample + i0, i1, ...,
/// ik. Coordinates are used, not a flat index, so that padding moves nothing. In a tensor of one
/// axis the column is first_sample + i0 and the row is `key`.
struct RandomDraw {
  uint64_t key = 0;
  int64_t first_sample = 0;
};

/// Columns 64 b + 16 w + l take word w of block 16 b + l, so that vector lanes need no shuffle.
LOCKSTEP_PORTABLE RandomWords random_block(uint64_t row, uint64_t block) {
  return philox(row, {{static_cast<uint32_t>(block), static_cast<uint32_t>(block >> 32), 0, 0}});
}

LOCKSTEP_PORTABLE uint32_t random_word(uint64_t row, uint64_t column) {
  return random_block(row, column / 64 * 16 + column % 16).word[column / 16 % 4];
}

/// Uniform in [0, 1). Dropout drops an element where this is below its probability.
LOCKSTEP_PORTABLE float to_unit_interval(uint32_t word) {
  return static_cast<float>(word >> 8) * 0x1p-24F;
}

}  // namespace lockstep
