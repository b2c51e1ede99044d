// What the convolutional layers share.
#pragma once

#include <algorithm>
#include <cmath>

#include "lockstep/autograd/ops/padding.hpp"
#include "lockstep/nn/parameter.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

/// [whole, grouped / groups, kernel...]
inline Shape filter_shape(const char* layer, int64_t whole, int64_t grouped, const Shape& kernel,
                          int64_t groups) {
  if (whole < 1 || grouped < 1 || std::ranges::min(kernel) < 1 || groups < 1 ||
      whole % groups != 0 || grouped % groups != 0) {
    fail(
        "{} has {} and {} channels, a kernel of {} and {} groups; all must be positive, and "
        "the groups must divide both counts of channels",
        layer, whole, grouped, kernel, groups);
  }
  Shape shape{whole, grouped / groups};
  for (const int64_t size : kernel) shape.push_back(size);
  return shape;
}

inline Init first_filter_values(const Shape& weight) {
  const double bound = 1 / std::sqrt(Shape(weight.begin() + 1, weight.end()).numel());
  return Init::uniform(-bound, bound);
}

inline void require_zero_padding(const char* layer, PaddingMode mode) {
  if (mode != PaddingMode::zeros) fail("{} takes no padding_mode but zeros", layer);
}

}  // namespace lockstep
