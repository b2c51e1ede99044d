#pragma once

#include "kernels/cpu/gemm.hpp"

namespace lockstep::kernels::cpu {

/// Parts of a product run fastest when they are cut at multiples of this.
inline constexpr int64_t kGemmColumnGrain = 64;

/// The rows [row, row + rows) and the columns [column, column + columns) of a product.
inline Gemm part_of(const Gemm& whole, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  Gemm part = whole;
  part.m = rows;
  part.n = columns;
  part.a = whole.a.from(row, 0);
  part.b = whole.b.from(0, column);
  part.out = whole.out.from(row, column);
  part.bias = whole.bias.from(0, column);
  part.addend = whole.addend.from(row, column);
  part.aux = whole.aux.from(row, column);
  part.row_sums = whole.row_sums != nullptr && column == 0 ? whole.row_sums + row : nullptr;
  return part;
}

/// gemm() on the calling thread.
void gemm_serial(const Gemm& product);

}  // namespace lockstep::kernels::cpu
