// What follows a library's product or convolution where the library cannot do it.
#pragma once

#include "kernels/matmul/matmul.hpp"

namespace lockstep::cuda {

/// Applies the bias, the addend and the epilogue of `k` to a · b, which is in `out` already, or is
/// 0 if `a` has no columns. The matrices have a batch axis.
void finish_product(const kernels::Matmul& k, Stream& stream);

/// sums[i] = the sum of row i of a matrix, in an order that depends on its shape alone.
void sum_rows(const View& matrix, const View& sums, Stream& stream);

/// output[n, c, ..] = sums[n, c, ..] + bias[c], for contiguous images. The bias may be absent.
void finish_convolution(const View& sums, const View& bias, const View& output, Stream& stream);

}  // namespace lockstep::cuda
