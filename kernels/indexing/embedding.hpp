// All views are contiguous. `ids` is int64 [count]; one that is no row of the table is an error,
// and touches no memory.
#pragma once

#include "kernels/launch.hpp"

namespace lockstep::kernels {

/// output[i] = table[ids[i]], in one floating-point type.
struct Embed {
  static constexpr const char* kName = "embed";
  View ids;
  View table;   // [rows, width]
  View output;  // [count, width]
};

/// table[ids[i]] += values[i / ids_per_row], as if for each i in ascending order.
struct EmbedGrad {
  static constexpr const char* kName = "embed_grad";
  View ids;
  View values;  // [count / ids_per_row, width], of any floating-point type
  View table;   // fp32 [rows, width]
  int64_t ids_per_row = 1;
};

}  // namespace lockstep::kernels
