// Products in bf16 whose sums go straight from the registers to an epilogue of ours. They need
// Hopper. Where the depth is small, a pass of its own over the result would cost as much as the
// product does.
#pragma once

#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/hopper.hpp"
#include "kernels/cuda/squares.cuh"

namespace lockstep::cuda {

/// A crew's tile of the result, in squares.
inline constexpr int kTileDown = 2;
inline constexpr int kTileAcross = 3;
inline constexpr int kTileRows = kTileDown * kSquare;
inline constexpr int kTileColumns = kTileAcross * kSquare;

using ProductTile = Sums[kTileDown][kTileAcross];

/// Deeper products gain little, and cuBLASLt does them better.
inline bool suits_fused_product(const View& a, const View& b) {
  constexpr int64_t kDeepest = 2048;
  constexpr int64_t kMostRows = 1 << 22;  // so that the tiles count in 32 bits
  const auto suits = [](const View& view) {
    return is_usual(view) && view.is_contiguous() && view.numel() > 0 && view.shape[0] < kMostRows;
  };
  return a.shape[0] >= kTileRows && a.shape[1] <= kDeepest && suits(a) && suits(b) &&
         runs_hopper_code();
}

}  // namespace lockstep::cuda

// This defines fused_product(a, b, epilogue, stream), for a · bᵀ; the emulation has a double.
// Unless epilogue.is_wanted(), it does nothing. A crew calls epilogue(tile, row, column, via) with
// the corner of a tile that may reach past the result, and a square of shared memory.
#ifdef __CUDACC__
#include "kernels/matmul/cuda/product_pipeline.cuh"
#endif
