#pragma once

#include <algorithm>
#include <cstdint>

namespace lockstep::kernels::cpu {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

struct Range {
  int64_t first;
  int64_t count;
};

/// Number `index` of the `parts` even parts of [0, size).
constexpr Range even_part(int64_t size, int64_t parts, int64_t index) {
  const int64_t first = size * index / parts;
  return {first, size * (index + 1) / parts - first};
}

/// Block number `index` of [0, size), where all but the last hold `most`.
constexpr Range full_block(int64_t size, int64_t most, int64_t index) {
  return {index * most, std::min(most, size - index * most)};
}

}  // namespace lockstep::kernels::cpu
