// Making and comparing tensors in tests.
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep::testing {

using Tensors = std::vector<Tensor>;

/// Uniform fp32 values, made without the library's generator and without moving it.
Tensor random_tensor(const Shape& shape, uint64_t seed, float low = -1, float high = 1);

/// The same values in new memory, with the axes in reverse order, gaps and an offset.
Tensor strided_copy(const Tensor& x);

/// Values may differ by atol + rtol |expected|. Infinities and NaNs must match, integers exactly.
struct Tolerance {
  double rtol = 1e-5;
  double atol = 1e-6;
};

/// A failed CHECK, with the first differing element, unless the shapes and values agree.
void check_close(const Tensor& actual, const Tensor& expected, Tolerance tolerance = {});
void check_close(const Tensor& actual, const std::vector<float>& row_major,
                 Tolerance tolerance = {});

/// Whether the shapes, types and bits are equal.
bool same_bits(const Tensor& a, const Tensor& b);

}  // namespace lockstep::testing
