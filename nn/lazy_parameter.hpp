#pragma once

#include "autograd/tape/arrays.hpp"
#include "lockstep/nn/parameter.hpp"

namespace lockstep {

/// Writes the parameter's row-major elements from `first` on into `destination`, a contiguous fp32
/// array on any device. A parameter that has not been used yet stays without memory.
void read_first_values(const Tensor& parameter, int64_t first, const Array& destination);

/// Whether it has not been used yet, and so holds no memory.
bool is_unused(const Tensor& parameter);

/// The values that the parameter has now, whatever happens to it later. They are copied only if it
/// has been used. The result ignores its random key.
Init present_values(const Tensor& parameter);

/// Gives the parameter another storage. No Engine may hold it.
void replace_values(const Tensor& parameter, Array values);
/// Makes it a plain fp32 parameter that has not been used yet. `values` gets no random key.
void make_unused(const Tensor& parameter, const Init& values);

}  // namespace lockstep
