#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/gelu.cuh"
#include "kernels/cuda/sigmoid.cuh"
#include "kernels/elementwise/swiglu.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

template <bool kGelu>
__global__ void swiglu_kernel(Floats gate, Floats up, Floats output, int64_t count) {
  for_each_pack(count, [&](int64_t i, int64_t left) {
    const Fetched gates = gate.fetch(i, left);
    Pack y = up.load(i, left);
    const Pack x = gate.unpack(gates);
#pragma unroll
    for (int j = 0; j < kPack; ++j) y[j] *= kGelu ? gelu_tanh(x[j]) : x[j] * sigmoid(x[j]);
    output.store(i, left, y);
  });
}

void swiglu(const SwiGlu& k, Stream& stream) {
  const int64_t count = k.gate.numel();
  run(k.uses_gelu ? swiglu_kernel<true> : swiglu_kernel<false>, grid_for_packs(count), stream,
      k.gate, k.up, k.output, count);
}

template <bool kGelu>
__global__ void swiglu_grad_kernel(Floats gate, Floats up, Floats grad_output, Floats grad_gate,
                                   Floats grad_up, int64_t count) {
  for_each_pack(count, [&](int64_t i, int64_t left) {
    const Fetched gates = gate.fetch(i, left);
    const Fetched ups = up.fetch(i, left);
    Pack for_up = grad_output.load(i, left);
    Pack for_gate = up.unpack(ups);
    const Pack x = gate.unpack(gates);
#pragma unroll
    for (int j = 0; j < kPack; ++j) {
      const float open = sigmoid(x[j]);
      const float silu = x[j] * open;
      const float slope = kGelu ? gelu_tanh_derivative(x[j]) : fmaf(silu, 1 - open, open);
      for_gate[j] = for_up[j] * for_gate[j] * slope;
      for_up[j] *= kGelu ? gelu_tanh(x[j]) : silu;
    }
    grad_gate.store(i, left, for_gate);
    grad_up.store(i, left, for_up);
  });
}

void swiglu_grad(const SwiGluGrad& k, Stream& stream) {
  const int64_t count = k.gate.numel();
  run(k.uses_gelu ? swiglu_grad_kernel<true> : swiglu_grad_kernel<false>, grid_for_packs(count),
      stream, k.gate, k.up, k.grad_output, k.grad_gate, k.grad_up, count);
}

const Register<SwiGlu> registered_swiglu(Device::cuda, swiglu);
const Register<SwiGluGrad> registered_swiglu_grad(Device::cuda, swiglu_grad);

}  // namespace
}  // namespace lockstep::cuda
