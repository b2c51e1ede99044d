// Products in bf16 whose sums go straight from the registers to an epilogue of ours. They need
// Hopper. Where the depth is small, a pass of its own over the result would cost as much as the
// product does.
#pragma once

#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/squares.cuh"

namespace lockstep::cuda {

/// A crew's tile of the result, in squares.
inline constexpr int kTileDown = 2;
inline constexpr int kTileAcross = 3;
inline constexpr int kTileRows = kTileDown * kSquare;
inline constexpr int kTileColumns = kTileAcross * kSquare;

/// What an epilogue derives from. It adds `void operator()(Tile& sums, int row, int column, Square&
/// via) const`, which a crew calls with the corner of a tile that may reach past the result, and
/// with a square of shared memory in which each warp has its own rows.
struct TileEpilogue {
  using Tile = Sums[kTileDown][kTileAcross];
  /// Whether there is anything to do at all.
  __device__ static bool is_wanted() { return true; }
  /// Called before the tile's sums are begun.
  __device__ static void foresee(int /*row*/, int /*column*/) {}
};

/// Calls visit(sums, row, column) with the corner of each square.
template <class Visit>
__device__ __forceinline__ void for_each_square(TileEpilogue::Tile& tile, int row, int column, Visit visit) {
#pragma unroll
  for (int i = 0; i < kTileDown; ++i) {
#pragma unroll
    for (int j = 0; j < kTileAcross; ++j) visit(tile[i][j], row + i * kSquare, column + j * kSquare);
  }
}

/// Whether the GPU and this build have the instructions.
bool has_fused_products();

/// For `a`, then `b` as it is stored, then any matrices of the epilogue. Deeper products gain
/// little, and cuBLASLt does them better.
inline bool suits_fused_product(std::initializer_list<View> matrices) {
  constexpr int64_t kDeepest = 2048;
  constexpr int64_t kLargest = 1 << 22;  // so that tiles and bytes of a row count in 32 bits
  const auto suits = [](const View& view) {
    return !view || (is_usual(view) && view.numel() > 0 && view.shape[0] < kLargest &&
                     view.strides[0] < kLargest && view.strides[0] >= view.shape[1]);
  };
  const Shape& a = matrices.begin()->shape;
  return a[0] >= kTileRows && a[1] <= kDeepest && std::ranges::all_of(matrices, suits) && has_fused_products();
}

}  // namespace lockstep::cuda

// It defines fused_product<kTransposed>(a, b, epilogue, stream), for a · b or a · bᵀ of row-major
// matrices. The emulation has a double.
#ifdef __CUDACC__
#include "kernels/cuda/product_pipeline.cuh"
#endif
