// What the convolutional layers share.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "lockstep/autograd/ops/padding.hpp"
#include "lockstep/autograd/ops/size3d.hpp"
#include "lockstep/nn/parameter.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

inline Shape sizes_of(int64_t size) { return {size}; }
inline Shape sizes_of(Size2d size) { return {size.height, size.width}; }
inline Shape sizes_of(Size3d size) { return {size.depth, size.plane.height, size.plane.width}; }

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

/// The ops pad with zeros only, so other modes pad `x` first.
template <class Geometry>
Tensor convolve_padded(Tensor (&convolve)(const Tensor&, const Tensor&, const Tensor&,
                                          const Geometry&),
                       const Tensor& x, const Tensor& weight, const Tensor& bias, Geometry geometry,
                       PaddingMode mode) {
  if (mode == PaddingMode::zeros) return convolve(x, weight, bias, geometry);
  std::vector<int64_t> widths;
  for (const int64_t margin : sizes_of(std::exchange(geometry.padding, 0)))
    widths.insert(widths.begin(), 2, margin);
  return convolve(pad(x, widths, mode), weight, bias, geometry);
}

inline void require_zero_padding(const char* layer, PaddingMode mode) {
  if (mode != PaddingMode::zeros) fail("{} takes no padding_mode but zeros", layer);
}

}  // namespace lockstep
