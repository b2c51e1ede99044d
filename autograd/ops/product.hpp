// What the ops that multiply matrices share.
#pragma once

#include "autograd/tape/arrays.hpp"
#include "kernels/matmul/matmul.hpp"

namespace lockstep {

/// The optional operands of kernels::Matmul.
struct ProductExtras {
  Tensor bias;
  Tensor addend;
  kernels::Epilogue epilogue = kernels::Epilogue::none;
  Tensor aux;
  Tensor row_sums;
};

/// Launches out = a · b and records nothing. `a`, `b`, the bias and the addend are copied if the
/// kernel cannot read them as they are.
void multiply_into(const Tensor& out, const Tensor& a, const Tensor& b,
                   const ProductExtras& extras = {});

/// All axes but the last as one.
Tensor as_rows(const Tensor& x);

/// Gives an input the gradient a · b, of two matrices, which has as many elements as the input.
void set_product_grad(Backward& backward, int input, const Tensor& a, const Tensor& b,
                      const Tensor& row_sums = {});

}  // namespace lockstep
