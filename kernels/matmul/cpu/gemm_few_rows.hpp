#pragma once

#include "kernels/matmul/cpu/gemm.hpp"

namespace lockstep::kernels::cpu {

/// Whether this is a layer's product on so few rows that packing the weights would not pay.
bool has_few_rows(const Gemm& product);

/// Such a product, with the bits of gemm_serial().
void multiply_few_rows(const Gemm& product, int threads);

}  // namespace lockstep::kernels::cpu
