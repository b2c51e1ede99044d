#include "kernels/elementwise/swiglu.hpp"

#include "kernels/simd/rows.hpp"
#include "kernels/simd/targets.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/cpu/swiglu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kRun = 1024;
constexpr int64_t kGrain = 4 * kRun;

void swiglu(const SwiGlu& k) {
  parallel_for(k.gate.numel(), kGrain, [&](int64_t begin, int64_t end) {
    float buffers[2][kRun];
    for (int64_t first = begin; first < end; first += kRun) {
      const int64_t count = std::min(kRun, end - first);
      const float* gate = read_row(k.gate, first, count, buffers[0]);
      const float* up = read_row(k.up, first, count, buffers[1]);
      float* output = row_to_write(k.output, first, buffers[0]);
      for_each_vector(count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
        const Floats x = load(gate + i, lanes);
        store((k.uses_gelu ? gelu_tanh(x) : x * sigmoid(x)) * load(up + i, lanes), output + i,
              lanes);
      });
      write_row(k.output, first, count, output);
    }
  });
}

void swiglu_backward(const SwiGluGrad& k) {
  parallel_for(k.gate.numel(), kGrain, [&](int64_t begin, int64_t end) {
    float buffers[3][kRun];
    for (int64_t first = begin; first < end; first += kRun) {
      const int64_t count = std::min(kRun, end - first);
      const float* gate = read_row(k.gate, first, count, buffers[0]);
      const float* up = read_row(k.up, first, count, buffers[1]);
      const float* grads = read_row(k.grad_output, first, count, buffers[2]);
      float* grad_gate = row_to_write(k.grad_gate, first, buffers[0]);
      float* grad_up = row_to_write(k.grad_up, first, buffers[1]);
      for_each_vector(count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
        const Floats x = load(gate + i, lanes);
        const Floats grad = load(grads + i, lanes);
        if (k.uses_gelu) {
          store(grad * load(up + i, lanes) * gelu_tanh_derivative(x), grad_gate + i, lanes);
          return store(grad * gelu_tanh(x), grad_up + i, lanes);
        }
        const Floats s = sigmoid(x);
        const Floats silu = x * s;
        const Floats slope = hn::MulAdd(silu, splat(1) - s, s);
        store(grad * load(up + i, lanes) * slope, grad_gate + i, lanes);
        store(grad * silu, grad_up + i, lanes);
      });
      write_row(k.grad_gate, first, count, grad_gate);
      write_row(k.grad_up, first, count, grad_up);
    }
  });
}

}  // namespace
}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
LOCKSTEP_REGISTER_SIMD(SwiGlu, swiglu);
LOCKSTEP_REGISTER_SIMD(SwiGluGrad, swiglu_backward);
}  // namespace lockstep::kernels
#endif
