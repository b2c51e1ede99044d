// GELU and its gradient as epilogues of our own product.
#include "kernels/cuda/epilogues.hpp"
#include "kernels/cuda/fused_product.cuh"
#include "kernels/cuda/gelu.cuh"
#include "kernels/cuda/matrix16.cuh"

namespace lockstep::cuda {
namespace {

using Brain = __nv_bfloat16;

struct Gelu : TileEpilogue {
  Matrix16 out;
  Matrix16 aux;
  const uint32_t* bias;  // in pairs

  __device__ __forceinline__ void operator()(Tile& tile, int row, int column, Square& via) const {
    for_each_square(tile, row, column, [&](Sums& sums, int top, int left) {
#pragma unroll
      for (int i = 0; i < Sums::kCount; i += 4) {
        const int at = left + Sums::column(i);
        const uint32_t pair = bias != nullptr && at < out.width ? bias[at / 2] : 0;
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[i + j] += brain_in(pair, j % 2);
      }
      if (aux.rows > 0) aux.write(rounded<Brain>(sums), via, top, left);
      for_each_sum([&](int i) { sums[i] = gelu_tanh<true>(sums[i]); });
      out.write(rounded<Brain>(sums), via, top, left);
    });
  }
};

struct GeluGrad : TileEpilogue {
  Matrix16 out;
  Matrix16 aux;

  __device__ void foresee(int row, int column) const {
    row += static_cast<int>(threadIdx.x % kCrew);
#pragma unroll
    for (int left = column; left < column + kTileColumns; left += kSquare) {
      if (aux.has(row, left)) prefetch_line(aux.word(row, left));
    }
  }

  __device__ __forceinline__ void operator()(Tile& tile, int row, int column, Square& via) const {
    for_each_square(tile, row, column, [&](Sums& sums, int top, int left) {
      const Rounded inputs = aux.read(via, top, left);
      for_each_sum([&](int i) { sums[i] *= gelu_tanh_derivative<true>(brain_in(inputs.pairs[i / 2], i % 2)); });
      out.write(rounded<Brain>(sums), via, top, left);
    });
  }
};

}  // namespace

bool try_fused_gelu(const kernels::Matmul& k, Stream& stream) {
  if (k.epilogue == kernels::Epilogue::none || k.out.dim() != 2 || k.addend) return false;
  const bool is_forward = k.epilogue == kernels::Epilogue::gelu;
  // Only the orders in which a layer's weight lies are compiled.
  const View b = is_forward ? kernels::transposed(k.b) : k.b;
  if (!suits_fused_product({k.a, b, k.out, k.aux}) || !is_usual(k.bias) || (k.bias && !is_forward)) return false;
  const Matrix16 out = Matrix16::of(k.out);
  const Matrix16 aux = Matrix16::of(k.aux);
  if (is_forward) {
    fused_product<true>(k.a, b, Gelu{{}, out, aux, k.bias.data<uint32_t>()}, stream);
  } else {
    fused_product<false>(k.a, b, GeluGrad{{}, out, aux}, stream);
  }
  return true;
}

}  // namespace lockstep::cuda
