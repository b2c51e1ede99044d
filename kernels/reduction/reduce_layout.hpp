#pragma once

#include "lockstep/runtime/shape.hpp"

namespace lockstep::kernels {

/// The input of a Reduce with some output, as [outer, length, inner], of which the middle is
/// reduced.
struct ReduceLayout {
  Shape order;  // of the input's axes
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  ReduceLayout(const Shape& in, const Shape& out) {
    constexpr int64_t kLong = 16;
    int split = in.size();
    while (split > 0 && in[split - 1] == out[split - 1]) inner *= in[--split];
    const int64_t outputs = out.numel();
    length = in.numel() / outputs;
    // Vectors run along the trailing axes where those are long. Failing that they run along the
    // reduced axes, and where those are short as well, along all outputs.
    if (inner < kLong) {
      split = length < kLong ? 0 : in.size();
      inner = length < kLong ? outputs : 1;
    }
    outer = outputs / inner;
    append_kept(in, out, 0, split);
    for (int axis = 0; axis < in.size(); ++axis) {
      if (in[axis] != out[axis]) order.push_back(axis);
    }
    append_kept(in, out, split, in.size());
  }

 private:
  void append_kept(const Shape& in, const Shape& out, int first, int last) {
    for (int axis = first; axis < last; ++axis) {
      if (in[axis] == out[axis]) order.push_back(axis);
    }
  }
};

}  // namespace lockstep::kernels
