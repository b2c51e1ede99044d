// A block takes one head at a time, and keeps the chunk's matrices in global memory.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/workspace.hpp"
#include "kernels/recurrence/delta_chunks_grad.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;
using namespace kernels::delta;

constexpr int64_t kMostBlocks = 256;  // which bounds the workspace

struct Block {
  template <class Body>
  __device__ void each(int64_t rows, int64_t columns, Body body) const {
    const auto width = static_cast<unsigned>(columns);
    for (unsigned at = threadIdx.x; at < rows * columns; at += blockDim.x)
      body(at / width, at % width);
    __syncthreads();
  }

  // A thread holds 4 × 4 sums. Those past an edge repeat the last row or column, and are dropped.
  __device__ void multiply(Matrix out, Matrix a, Matrix b, int64_t m, int64_t n, int64_t k,
                           bool adds) const {
    constexpr int kSide = 4;
    const int64_t down = divide_up(m, kSide);
    const int64_t across = divide_up(n, kSide);
    each(down, across, [&](int64_t row, int64_t column) {
      float sums[kSide][kSide] = {};
      for (int64_t depth = 0; depth < k; ++depth) {
        float left[kSide];
        float right[kSide];
#pragma unroll
        for (int i = 0; i < kSide; ++i) {
          const int64_t r = row + i * down;
          const int64_t c = column + i * across;
          left[i] = a.data[(r < m ? r : m - 1) * a.row_stride + depth * a.column_stride];
          right[i] = b.data[depth * b.row_stride + (c < n ? c : n - 1) * b.column_stride];
        }
#pragma unroll
        for (int i = 0; i < kSide * kSide; ++i) {
          sums[i / kSide][i % kSide] =
              fmaf(left[i / kSide], right[i % kSide], sums[i / kSide][i % kSide]);
        }
      }
#pragma unroll
      for (int i = 0; i < kSide * kSide; ++i) {
        const int64_t r = row + i / kSide * down;
        const int64_t c = column + i % kSide * across;
        if (r < m && c < n) out(r, c) = (adds ? out(r, c) : 0) + sums[i / kSide][i % kSide];
      }
    });
  }

  __device__ void invert(Matrix inverse, Matrix lower, int64_t n) const {
    each(1, n, [&](int64_t, int64_t j) {
      for (int64_t i = 0; i < n; ++i) {
        float sum = i == j ? 1 : 0;
        for (int64_t m = j; m < i; ++m) sum = fmaf(-lower(i, m), inverse(m, j), sum);
        inverse(i, j) = sum;
      }
    });
  }
};

struct Tasks {
  int64_t count;
  float* scratch;
  int64_t floats_each;

  __device__ float* own_scratch() const { return scratch + blockIdx.x * floats_each; }
};

__global__ void __launch_bounds__(kThreads)
    delta_rule_kernel(Operands p, Tasks tasks, float* output, float* chunk_states, float* state) {
  for (int64_t task = blockIdx.x; task < tasks.count; task += gridDim.x) {
    Chunk<Block>(Block(), p, task / p.value_heads, task % p.value_heads, tasks.own_scratch())
        .run(output, chunk_states, state);
  }
}

__global__ void __launch_bounds__(kThreads)
    delta_rule_grad_kernel(Operands p, Tasks tasks, Gradients grads) {
  for (int64_t task = blockIdx.x; task < tasks.count; task += gridDim.x) {
    ChunkGrad<Block>::run_key_head(Block(), p, grads, task / p.key_heads, task % p.key_heads,
                                   tasks.own_scratch());
  }
}

template <class Kernel, class... Arguments>
void run_tasks(Kernel kernel, Stream& stream, const Operands& p, int64_t count,
               Arguments... arguments) {
  const int64_t blocks = std::min(count, kMostBlocks);
  const View scratch = workspace({blocks, p.scratch_floats()}, DType::float32);
  run(kernel, {static_cast<unsigned>(blocks)}, stream, p,
      Tasks{count, scratch.data<float>(), p.scratch_floats()}, arguments...);
}

void delta_rule(const DeltaRule& k, Stream& stream) {
  const Operands p(k.problem);
  run_tasks(delta_rule_kernel, stream, p, k.output.shape[0] * p.value_heads, k.output.data<float>(),
            k.chunk_states.data<float>(), k.state.data<float>());
}

void delta_rule_grad(const DeltaRuleGrad& k, Stream& stream) {
  const Operands p(k.problem);
  run_tasks(delta_rule_grad_kernel, stream, p, k.grad_qkv.shape[0] * p.key_heads, Gradients(k));
}

const Register<DeltaRule> registered(Device::cuda, delta_rule);
const Register<DeltaRuleGrad> registered_grad(Device::cuda, delta_rule_grad);

}  // namespace
}  // namespace lockstep::cuda
