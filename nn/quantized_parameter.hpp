// What the library needs of a quantized parameter. Like any other, it takes no memory until it is
// used, and any range of it can be made alone.
#pragma once

#include "autograd/ops/quantized.hpp"
#include "lockstep/nn/parameter.hpp"

namespace lockstep {

/// Writes the bytes [first, first + count) of a matrix's blocks to host memory.
using BlockSource = std::function<void(uint8_t* bytes, int64_t first, int64_t count)>;

void quantize_parameter(const Tensor& parameter, Quantization format);
/// Gives a quantized parameter other blocks, such as those of a checkpoint.
void initialize_blocks(const Tensor& parameter, BlockSource source);

/// As read_first_values(), for a flat uint8 `destination`.
void read_first_blocks(const Tensor& parameter, int64_t first, const Array& destination);
/// What present_values() gives for a quantized parameter.
Init rounded_values(const Tensor& parameter);
/// A parameter without values on the default device, quantized as this one is.
Array quantized_like(const Tensor& parameter);

}  // namespace lockstep
