#include "kernels/cuda/floats.cuh"
#include "kernels/recurrence/causal_convolution.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

struct Sequences {
  int64_t tokens;  // of all samples
  int64_t time;
  int64_t channels;
  int64_t taps;
  const int32_t* starts;

  Sequences(const View& input, const View& weight, const View& document_starts)
      : tokens(input.shape[0] * input.shape[1]),
        time(input.shape[1]),
        channels(input.shape[2]),
        taps(weight.shape[0]),
        starts(document_starts.data<int32_t>()) {}

  __device__ bool sees(int64_t token, int64_t lag) const {
    const int64_t earlier = token % time - lag;
    return earlier >= 0 && (starts == nullptr || earlier >= starts[token]);
  }
};

__global__ void convolve_kernel(Floats input, const float* weight, Floats output, bool backwards,
                                Sequences n) {
  for (int64_t i = thread_in_grid(); i < n.tokens * n.channels; i += threads_in_grid()) {
    const int64_t token = i / n.channels;
    const int64_t channel = i % n.channels;
    float sum = 0;
    for (int64_t lag = n.taps - 1; lag >= 0; --lag) {
      if (backwards && token % n.time + lag >= n.time) continue;
      const int64_t other = backwards ? token + lag : token - lag;
      if (!n.sees(backwards ? other : token, lag)) continue;
      sum = fmaf(weight[(n.taps - 1 - lag) * n.channels + channel],
                 input[other * n.channels + channel], sum);
    }
    output.set(i, sum);
  }
}

__global__ void tap_gradients_kernel(Floats input, Floats grad_output, float* grad_weight,
                                     Sequences n) {
  for (int64_t i = thread_in_grid(); i < n.taps * n.channels; i += threads_in_grid()) {
    const int64_t lag = n.taps - 1 - i / n.channels;
    const int64_t channel = i % n.channels;
    float sum = 0;
    for (int64_t token = 0; token < n.tokens; ++token) {
      if (!n.sees(token, lag)) continue;
      sum = fmaf(grad_output[token * n.channels + channel],
                 input[(token - lag) * n.channels + channel], sum);
    }
    grad_weight[i] = sum;
  }
}

void convolve(const CausalConvolution& k, Stream& stream) {
  run(convolve_kernel, grid_for(k.input.numel()), stream, k.input, k.weight.data<float>(), k.output,
      k.backwards, {k.input, k.weight, k.document_starts});
}

void tap_gradients(const CausalConvolutionWeightGrad& k, Stream& stream) {
  run(tap_gradients_kernel, grid_for(k.grad_weight.numel()), stream, k.input, k.grad_output,
      k.grad_weight.data<float>(), {k.input, k.grad_weight, k.document_starts});
}

const Register<CausalConvolution> registered(Device::cuda, convolve);
const Register<CausalConvolutionWeightGrad> registered_grad(Device::cuda, tap_gradients);

}  // namespace
}  // namespace lockstep::cuda
