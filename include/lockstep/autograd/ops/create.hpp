// Sequences and random tensors. A random value depends on the seed, on how many draws came before
// and on the element's coordinates; the layout of a run changes none.
#pragma once

#include "lockstep/autograd/ops/operand.hpp"

namespace lockstep {

/// The numbers start, start + step, ... short of `end`. By default int64 if all three are integers,
/// and otherwise fp32.
Tensor arange(const Operand& start, const Operand& end, const Operand& step = 1,
              std::optional<DType> dtype = {}, Device device = default_device());
Tensor arange(const Operand& end, std::optional<DType> dtype = {},
              Device device = default_device());
Tensor eye(int64_t size, DType dtype = DType::float32, Device device = default_device());

/// Uniform in [0, 1).
Tensor rand(const Shape& shape, DType dtype = DType::float32, Device device = default_device());
/// Normal, with mean 0 and variance 1.
Tensor randn(const Shape& shape, DType dtype = DType::float32, Device device = default_device());
/// Uniform over low, ..., high - 1.
Tensor randint(int64_t low, int64_t high, const Shape& shape, DType dtype = DType::int64,
               Device device = default_device());
Tensor rand_like(const Tensor& model);
Tensor randn_like(const Tensor& model);
Tensor randint_like(const Tensor& model, int64_t low, int64_t high);
/// 1 with each element's probability, and otherwise 0, in the same type.
Tensor bernoulli(const Tensor& probabilities);

}  // namespace lockstep
