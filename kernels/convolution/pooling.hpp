// Pooling over the last two axes. `input` is [planes, H, W] and `output` is [planes, P, Q]; both
// are contiguous, not empty, and of one floating-point type. Every window holds some input.
#pragma once

#include "kernels/launch.hpp"
#include "runtime/portable.hpp"

namespace lockstep::kernels {

/// The windows along one axis. A `size` of 0 stands for adaptive pooling.
struct PoolAxis {
  int64_t size = 0;
  int64_t stride = 0;
  int64_t padding = 0;
};

struct PoolSpan {
  int64_t begin;  // of the positions inside the input
  int64_t end;
  int64_t padded;  // how many positions there are with the padding
};

/// The window of output number `index` out of `outputs`, on an axis with `inputs` positions.
LOCKSTEP_PORTABLE PoolSpan pool_span(PoolAxis axis, int64_t index, int64_t inputs,
                                     int64_t outputs) {
  if (axis.size == 0) {
    const int64_t begin = index * inputs / outputs;
    const int64_t end = ((index + 1) * inputs + outputs - 1) / outputs;
    return {begin, end, end - begin};
  }
  const int64_t begin = index * axis.stride - axis.padding;
  const int64_t limit = inputs + axis.padding;
  const int64_t end = begin + axis.size < limit ? begin + axis.size : limit;
  return {begin > 0 ? begin : 0, end < inputs ? end : inputs, end - begin};
}

struct PoolWindow {
  PoolAxis rows;
  PoolAxis columns;
  bool count_padding = false;  // whether an average divides by the padded size
};

/// The first of each window's largest values in row-major order, or its last NaN.
struct MaxPool {
  static constexpr const char* kName = "max_pool2d";
  View input;
  View output;
  View positions;  // int32, shaped as `output`: row * W + column of each value chosen
  PoolWindow window;
};

/// Writes all of `grad_input`: each element is the fp32 sum over the outputs that chose it.
struct MaxPoolGrad {
  static constexpr const char* kName = "max_pool2d_grad";
  View grad_output;
  View positions;
  View grad_input;
  PoolWindow window;
};

struct AvgPool {
  static constexpr const char* kName = "avg_pool2d";
  View input;
  View output;
  PoolWindow window;
};

/// Writes all of `grad_input`.
struct AvgPoolGrad {
  static constexpr const char* kName = "avg_pool2d_grad";
  View grad_output;
  View grad_input;
  PoolWindow window;
};

}  // namespace lockstep::kernels
