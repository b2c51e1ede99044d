// A double of kernels/matmul/cuda/product_pipeline.cuh: plain sums, handed to the real epilogue.
#pragma once

#include <type_traits>

#include "lockstep/runtime/view.hpp"
#include "runtime/device/cuda/stream.hpp"
#include "tests/cuda/emulation/fibers.hpp"

namespace lockstep::cuda {

struct Square;

template <class Epilogue>
void fused_product(const View& a, const View& b, const Epilogue& epilogue, Stream& stream) {
  using Tile = typename Epilogue::Tile;
  using Sums = std::remove_all_extents_t<Tile>;
  constexpr int kDown = std::extent_v<Tile, 0>;
  constexpr int kAcross = std::extent_v<Tile, 1>;
  const auto elements_of = [](const View& view) {
    return [values = view.data<uint16_t>(), shape = view.shape, stride = view.strides[0]](
               int row, int column) {
      const bool exists = row < shape[0] && column < shape[1];
      return exists ? std::bit_cast<float>(uint32_t{values[row * stride + column]} << 16) : 0;
    };
  };
  const auto kernel = [epilogue, depth = a.shape[1], left = elements_of(a),
                       right = elements_of(b)] {
    if (!epilogue.is_wanted()) return;
    const int top = static_cast<int>(blockIdx.y) * kDown * 64;
    const int first = static_cast<int>(blockIdx.x) * kAcross * 64;
    Tile tile = {};
    for (int square = 0; square < kDown * kAcross; ++square) {
      for (int i = 0; i < Sums::kCount; ++i) {
        const int row = top + square / kAcross * 64 + Sums::row(Sums::half(i));
        const int column = first + square % kAcross * 64 + Sums::column(i);
        for (int k = 0; k < depth; ++k) {
          tile[square / kAcross][square % kAcross][i] += left(row, k) * right(column, k);
        }
      }
    }
    epilogue(tile, top, first, *static_cast<Square*>(emulation::dynamic_shared_memory()));
  };
  // Tiles come in pairs, so the last one may lie wholly outside.
  const dim3 tiles((b.shape[0] - 1) / (kAcross * 64) + 1,
                   ((a.shape[0] - 1) / (2 * kDown * 64) + 1) * 2);
  check(emulation::queue_kernel(tiles, 128, 64 * 64 * 2, native(stream), kernel),
        "starting a product");
}

}  // namespace lockstep::cuda
