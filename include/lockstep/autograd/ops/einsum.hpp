#pragma once

#include <string_view>

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// A sum of products in Einstein's notation, as in PyTorch: `einsum("bij,bjk->bik", {a, b})`. It
/// takes `...`, repeated letters and an omitted result. Operands are joined from left to right,
/// each by one batched matrix product, so put first those that shrink the most.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);

/// beta × input + alpha × a · b, for matrices. With a beta of 0, `input` is not read.
Tensor addmm(const Tensor& input, const Tensor& a, const Tensor& b, double beta = 1,
             double alpha = 1);

}  // namespace lockstep
