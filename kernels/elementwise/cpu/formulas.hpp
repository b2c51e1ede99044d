// The arithmetic of the Elementwise kernel, on blocks that lie ready in memory.
#pragma once

#include "kernels/elementwise/elementwise.hpp"

namespace lockstep::kernels::cpu {

/// out[i] = formula(a[i], b[i], c[i]). `out` may be one of the operands.
template <class T>
using BlockFunction = void (*)(const T* a, const T* b, const T* c, T* out, int64_t count);

BlockFunction<float> float_function(Formula formula);
BlockFunction<int64_t> integer_function(Formula formula);

}  // namespace lockstep::kernels::cpu
