#pragma once

#include <algorithm>

#include "kernels/matmul/cpu/gemm.hpp"
#include "kernels/simd/range.hpp"

namespace lockstep::kernels::cpu {

/// Parts of a product run fastest when they are cut at multiples of this.
inline constexpr int64_t kGemmColumnGrain = 64;

using cpu::ceil_div;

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

/// The least multiple of `unit` that cuts `size` into as few pieces as `most` does.
inline int64_t even_piece(int64_t size, int64_t most, int64_t unit) {
  const int64_t piece =
      size <= most ? std::max<int64_t>(size, 1) : ceil_div(size, ceil_div(size, most));
  return ceil_div(piece, unit) * unit;
}

/// An element's k terms are chained by FMA in runs of this length, which are added in order.
inline int64_t run_length(int64_t k) { return even_piece(k, 384, 16); }

/// to += from, with subnormal sums as zero if it `flushes`.
void add_floats(const float* from, float* to, int64_t count, bool flushes = false);

/// gemm() on the calling thread.
void gemm_serial(const Gemm& product);

}  // namespace lockstep::kernels::cpu
