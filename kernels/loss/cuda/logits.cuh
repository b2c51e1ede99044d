// What softmax and both cross-entropies do with a row of logits. A whole team calls each function.
#pragma once

#include <cfloat>

#include "kernels/cuda/rows.cuh"

namespace lockstep::cuda {

struct Normalizer {
  float largest;
  float sum;  // of exp(logit - largest)
};

struct Logits {
  Floats values;
  int64_t start;
  int64_t columns;
  float softcap = 0;  // that apply_cap() has applied, for the gradient

  __device__ void apply_cap() const {
    for_each_pack_in_row(columns, [&](int64_t i, int64_t left) {
      Pack x = values.load(start + i, left);
#pragma unroll
      for (int j = 0; j < kPack; ++j) x[j] = tanhf(x[j] / softcap) * softcap;
      values.store(start + i, left, x);
    });
    row_barrier();
  }

  /// In one reading: a thread rescales its sum as its maximum grows. That starts finite, so that
  /// logits of -inf add 0 and not NaN.
  __device__ Normalizer normalizer() const {
    Normalizer mine{-FLT_MAX, 0};
    for_each_pack_in_row(columns, [&](int64_t i, int64_t left) {
      Pack x = values.load(start + i, left, -INFINITY);
      const float largest = fmaxf(mine.largest, pack_reduce(x, Larger()));
#pragma unroll
      for (int j = 0; j < kPack; ++j) x[j] = __expf(x[j] - largest);
      mine = {largest, fmaf(mine.sum, __expf(mine.largest - largest), pack_reduce(x, Plus()))};
    });
    const float largest = row_reduce(mine.largest, Larger());
    return {largest, row_reduce(mine.sum * __expf(mine.largest - largest), Plus())};
  }

  /// Writes factor × (softmax - smoothing / columns - (1 - smoothing) at the target). `grad` may
  /// be the row itself. It goes from the back, which is the likeliest to be in the cache still.
  __device__ void write_gradient(Normalizer normalizer, int64_t target, float smoothing,
                                 float factor, const Floats& grad, int64_t grad_start) const {
    const float scale = 1 / normalizer.sum;
    const float floor = smoothing / static_cast<float>(columns);
    const float at_target = floor + (1 - smoothing);
    const int64_t last = (columns - 1) / kPack - threadIdx.x;
    for (int64_t i = last * kPack; i >= 0; i -= blockDim.x * kPack) {
      Pack x = values.load(start + i, columns - i);
      const int target_in_pack = target < i ? kPack : static_cast<int>(smaller(target - i, kPack));
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        const float wanted = j == target_in_pack ? at_target : floor;
        const float share_of_cap = softcap > 0 ? x[j] / softcap : 0;
        x[j] = fmaf(__expf(x[j] - normalizer.largest), scale, -wanted) * factor;
        if (softcap > 0) x[j] *= fmaf(-share_of_cap, share_of_cap, 1);
      }
      grad.store(grad_start + i, columns - i, x);
    }
  }
};

__device__ inline void write_zeros(const Floats& to, int64_t start, int64_t columns) {
  for_each_pack_in_row(columns,
                       [&](int64_t i, int64_t left) { to.store(start + i, left, Pack{}); });
}

}  // namespace lockstep::cuda
