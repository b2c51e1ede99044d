// Frozen weights in 4 or 8 bits. Call these before giving the model to an Engine.
#pragma once

#include "lockstep/runtime/quantization.hpp"

namespace lockstep {

class ModuleBase;

/// Quantizes the weight of each frozen Linear, and returns how many those are. A weight stays a
/// tensor of its shape, whose values are now the rounded ones. One that has not been used yet is
/// quantized as it is read, and is never whole in memory. With `none`, this is dequantize().
int64_t quantize(ModuleBase& model, Quantization format);

/// Makes them plain parameters with the rounded values, which can be trained and changed.
void dequantize(ModuleBase& model);

/// Undoes quantize(), if the weights have not been used since. False, with nothing changed, if
/// their earlier values are no longer known.
bool restore_unquantized(ModuleBase& model);

/// That of the model's first quantized weight, or none.
Quantization quantization_of(const ModuleBase& model);

}  // namespace lockstep
