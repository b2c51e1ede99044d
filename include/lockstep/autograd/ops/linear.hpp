// Matrix products. Sums are taken in fp32 whatever the operands' type.
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// The product over the last two axes; the axes before them broadcast. A vector counts as a row on
/// the left and as a column on the right, and the result lacks that axis.
Tensor matmul(const Tensor& a, const Tensor& b);

/// [batch, m, k] × [batch, k, n], without broadcasting.
Tensor bmm(const Tensor& a, const Tensor& b);

struct LinearOpOptions {
  /// Added to the result in the same pass. It has the result's shape.
  Tensor residual;
};

/// x · weightᵀ + bias, for x [..., in], weight [out, in] and an optional bias [out]. It computes in
/// the weight's type.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const LinearOpOptions& options = {});

/// linear(GELU(linear(x, up_weight, up_bias)), down_weight, down_bias, options) as one op, with
/// GELU's tanh formula.
Tensor feed_forward(const Tensor& x, const Tensor& up_weight, const Tensor& up_bias,
                    const Tensor& down_weight, const Tensor& down_bias,
                    const LinearOpOptions& options = {});

}  // namespace lockstep
