#include "kernels/recurrence/causal_convolution.hpp"

#include "kernels/simd/rows.hpp"
#include "kernels/simd/targets.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/recurrence/cpu/causal_convolution.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kRun = 512;  // channels

/// Whether the token `lag` before this one, which counts over all samples, is in its document.
bool sees(const View& starts, int64_t time, int64_t token, int64_t lag) {
  return token % time - lag >= (starts ? std::max(starts.data<int32_t>()[token], 0) : 0);
}

HWY_INLINE void add_products(const float* a, const float* b, int64_t count, float* sums) {
  for_each_vector(count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
    store(hn::MulAdd(load(a + i, lanes), load(b + i, lanes), load(sums + i, lanes)), sums + i,
          lanes);
  });
}

void convolve_causally(const CausalConvolution& k) {
  const int64_t time = k.input.shape[1];
  const int64_t channels = k.input.shape[2];
  const int64_t taps = k.weight.shape[0];
  parallel_for(k.input.shape[0] * time, 16, [&](int64_t begin, int64_t end) {
    float buffers[2][kRun];
    for (int64_t token = begin; token < end; ++token) {
      for (int64_t first = 0; first < channels; first += kRun) {
        const int64_t count = std::min(kRun, channels - first);
        float* sums = row_to_write(k.output, token * channels + first, buffers[0]);
        std::fill_n(sums, count, 0.0F);
        for (int64_t lag = taps - 1; lag >= 0; --lag) {
          if (k.backwards && token % time + lag >= time) continue;
          const int64_t other = k.backwards ? token + lag : token - lag;
          if (!sees(k.document_starts, time, std::max(token, other), lag)) continue;
          add_products(k.weight.data<float>() + (taps - 1 - lag) * channels + first,
                       read_row(k.input, other * channels + first, count, buffers[1]), count, sums);
        }
        write_row(k.output, token * channels + first, count, sums);
      }
    }
  });
}

void sum_tap_gradients(const CausalConvolutionWeightGrad& k) {
  const int64_t time = k.input.shape[1];
  const int64_t channels = k.input.shape[2];
  const int64_t taps = k.grad_weight.shape[0];
  std::fill_n(k.grad_weight.data<float>(), taps * channels, 0.0F);
  parallel_for(channels, 64, [&](int64_t begin, int64_t end) {
    float buffers[2][kRun];
    for (int64_t first = begin; first < end; first += kRun) {
      const int64_t count = std::min(kRun, end - first);
      for (int64_t token = 0; token < k.input.shape[0] * time; ++token) {
        const float* grad = read_row(k.grad_output, token * channels + first, count, buffers[0]);
        for (int64_t lag = 0; lag < taps && sees(k.document_starts, time, token, lag); ++lag) {
          add_products(grad, read_row(k.input, (token - lag) * channels + first, count, buffers[1]),
                       count, k.grad_weight.data<float>() + (taps - 1 - lag) * channels + first);
        }
      }
    }
  });
}

}  // namespace
}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
LOCKSTEP_REGISTER_SIMD(CausalConvolution, convolve_causally);
LOCKSTEP_REGISTER_SIMD(CausalConvolutionWeightGrad, sum_tap_gradients);
}  // namespace lockstep::kernels
#endif
