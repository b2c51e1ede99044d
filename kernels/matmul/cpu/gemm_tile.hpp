// What the matrix product hands to its innermost loops.
#pragma once

#include "kernels/matmul/cpu/gemm.hpp"

namespace lockstep::kernels::cpu {

inline constexpr int kTileRows = 6;
inline constexpr int64_t kStripRows = 8 * kTileRows;

template <int kLocality>
[[gnu::always_inline]] inline void prefetch_lines(const void* first, int lines) {
#pragma GCC unroll 4
  for (int line = 0; line < lines; ++line) {
    __builtin_prefetch(static_cast<const std::byte*>(first) + line * 64, 0, kLocality);
  }
}

/// A block that will be read soon. Tiles fetch it bit by bit, while they are busy multiplying.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const cpu::Matrix& block, int64_t rows, int64_t columns) {
    const bool by_rows = block.column_stride == 1;
    if (!by_rows && block.row_stride != 1) return;
    const int64_t size = element_size(block.dtype);
    run_ = static_cast<const std::byte*>(block.data);
    runs_ = by_rows ? rows : columns;
    run_bytes_ = (by_rows ? columns : rows) * size;
    stride_ = (by_rows ? block.row_stride : block.column_stride) * size;
  }

  /// Whether there was anything left to fetch.
  [[gnu::always_inline]] bool advance() {
    if (runs_ <= 0) return false;
    prefetch_lines<2>(run_ + offset_, 4);
    offset_ += 4 * 64;
    if (offset_ >= run_bytes_) {
      offset_ = 0;
      run_ += stride_;
      --runs_;
    }
    return true;
  }

 private:
  const std::byte* run_ = nullptr;
  int64_t runs_ = 0;
  int64_t run_bytes_ = 0;
  int64_t stride_ = 0;
  int64_t offset_ = 0;
};

/// out = alpha × a · b + bias + addend. `b` and `bias` are readable in whole vectors.
struct Tile {
  int64_t depth;
  const float* a;
  int64_t a_row_stride;
  int64_t a_step;
  const float* b;
  int64_t b_step;
  float* out;
  int64_t out_stride;
  const float* addend;  // optional
  int64_t addend_stride;
  const float* bias;  // optional
  float alpha;
  bool flushes;                 // subnormal numbers; the caller holds a FlushSubnormals
  const std::byte* used_after;  // the addend or another operand of the epilogue, to be fetched
  int64_t used_after_stride;
  Lookahead next_a;
  Lookahead next_b;

  /// Called once every few steps of the loop: first for the tile's own rows, then for later blocks.
  [[gnu::always_inline]] void prefetch(int64_t call, int rows, int lines) {
    if (call < rows) {
      prefetch_lines<3>(out + call * out_stride, lines);
      if (used_after != nullptr) prefetch_lines<3>(used_after + call * used_after_stride, lines);
    } else if (!next_a.advance()) {
      next_b.advance();
    }
  }
};

using TileFunction = void (*)(Tile&);

/// Up to kStripRows rows of `a`, ready for tiles. The one that starts at row i is at i ×
/// `row_offset`.
struct Strip {
  Matrix first_tile;
  int64_t row_offset;
};

}  // namespace lockstep::kernels::cpu
