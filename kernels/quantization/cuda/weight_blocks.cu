#include "kernels/cuda/floats.cuh"
#include "kernels/quantization/weight_blocks.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

struct QuantizedRectangle {
  const uint8_t* blocks;
  int64_t block_bytes;
  bool is_nf4;
  int64_t first;
  int64_t columns;
  int64_t width;
};

__global__ void expand_weights_kernel(QuantizedRectangle from, NormalLevels normal, Floats out,
                                      int64_t count) {
  __shared__ float levels[16];
#pragma unroll
  for (int j = 0; j < 16; ++j) {
    if (threadIdx.x == 0) levels[j] = normal.level[j];
  }
  __syncthreads();
  for_each_pack(count, [&](int64_t i, int64_t left) {
    int64_t column = i % from.width;
    int64_t at = from.first + i / from.width * from.columns + column;
    Pack values{};
#pragma unroll
    for (int j = 0; j < kPack; ++j) {
      if (j >= left) continue;
      const uint8_t* block = from.blocks + at / kWeightBlock * from.block_bytes;
      const auto place = static_cast<int>(at % kWeightBlock);
      const float level = from.is_nf4
                              ? levels[block[4 + place / 2] >> (place % 2 == 0 ? 4 : 0) & 15]
                              : static_cast<float>(static_cast<int8_t>(block[4 + place]));
      values[j] = level * *reinterpret_cast<const float*>(block);
      ++at;
      if (++column < from.width) continue;
      column = 0;
      at += from.columns - from.width;
    }
    out.store(i, left, values);
  });
}

void expand_weights(const ExpandWeights& k, Stream& stream) {
  const QuantizedRectangle from{k.blocks.data<uint8_t>(),
                                block_bytes(k.format),
                                k.format == Quantization::nf4,
                                k.first,
                                k.columns,
                                k.out.shape[1]};
  const int64_t count = k.out.numel();
  run(expand_weights_kernel, grid_for_packs(count), stream, from, NormalLevels(), k.out, count);
}

const Register<ExpandWeights> registered_expand_weights(Device::cuda, expand_weights);

}  // namespace
}  // namespace lockstep::cuda
