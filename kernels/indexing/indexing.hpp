// Reading and writing through int64 indices along one axis. Views have any strides, at least one
// axis, and the shape of `index`, which is not empty; only the indexed view differs, along `axis`.
// An index outside that view is an error that names `op`, and never touches memory.
#pragma once

#include "kernels/launch.hpp"

namespace lockstep::kernels {

/// output[.., j, ..] = source[.., index[.., j, ..], ..]. Any one type.
struct Gather {
  static constexpr const char* kName = "gather";
  View source;
  View index;
  View output;
  int axis;
  const char* op;
};

/// target[.., index[.., j, ..], ..] = source[.., j, ..], or += with `add`, as if done for each j in
/// ascending order. Any one type; with `add`, fp32 or int64.
struct Scatter {
  static constexpr const char* kName = "scatter";
  View source;
  View index;
  View target;
  int axis;
  bool add;
  const char* op;
};

/// The columns of the first `count` values of each row once it is sorted. Equal values keep their
/// order, and NaN is larger than any number.
struct ArgSort {
  static constexpr const char* kName = "argsort";
  View values;   // contiguous fp32 or int64 [rows, columns]
  View indices;  // contiguous int64 [rows, count], with 0 < count <= columns
  bool descending;
};

}  // namespace lockstep::kernels
