// Products of bf16 matrices by VDPBF16PS, which adds two products to each of 16 fp32 sums: first
// that of the words' high halves, then that of the low ones. Packing puts the earlier k into the
// high half. So the terms are added in the order of k, as plain FMAs add them.
#pragma once

#include "kernels/matmul/cpu/gemm_tile.hpp"

namespace lockstep::kernels::cpu {

/// Takes the place of the fp32 packing and tiles. Each float of their buffers holds a pair, and a
/// tile's depth counts pairs. An operand has stride 1 along one of its axes.
struct PairKernels {
  static constexpr int64_t kLanes = 16;
  static constexpr int kVectors = 4;
  static constexpr int64_t kColumns = kVectors * kLanes;

  /// What `depth` terms take in a buffer, for each row of `a` or column of `b`.
  static constexpr int64_t floats_for(int64_t depth) {
    return (depth + 2 * kLanes - 1) / (2 * kLanes) * kLanes;
  }

  Strip (*pack_a)(const Matrix& a, int64_t rows, int64_t depth, float* buffer);
  /// Into row-major panels of kColumns columns and floats_for(depth) rows.
  void (*pack_b)(const Matrix& b, int64_t depth, int64_t columns, float* buffer);
  TileFunction (*tile_function)(int64_t rows, int64_t vectors);
};

/// Null where the instruction is missing or slow, or LOCKSTEP_INSTRUCTION_SET rules it out.
const PairKernels* pair_kernels();

/// For tests: makes pair_kernels() give these, until it is called with null. No kernel may be
/// running.
void force_pair_kernels(const PairKernels* kernels);

}  // namespace lockstep::kernels::cpu
