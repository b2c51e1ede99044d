#include "kernels/loss/cuda/logits.cuh"
#include "kernels/loss/softmax.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

__global__ void __launch_bounds__(kMostThreads)
    softmax_kernel(Floats input, Floats output, bool log, int64_t rows, int64_t columns) {
  for_each_row(rows, [&](int64_t row) {
    const int64_t start = row * columns;
    const Normalizer normalizer = Logits{input, start, columns}.normalizer();
    const float last_step = log ? logf(normalizer.sum) : 1 / normalizer.sum;
    for_each_pack_in_row(columns, [&](int64_t i, int64_t left) {
      Pack x = input.load(start + i, left);
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        const float shifted = x[j] - normalizer.largest;
        x[j] = log ? shifted - last_step : __expf(shifted) * last_step;
      }
      output.store(start + i, left, x);
    });
  });
}

void softmax(const Softmax& k, Stream& stream) {
  const Shape& shape = k.input.shape;
  run(softmax_kernel, grid_for_rows(shape[0], shape[1]), stream, k.input, k.output, k.log, shape[0],
      shape[1]);
}

__global__ void __launch_bounds__(kMostThreads)
    softmax_grad_kernel(Floats grad_output, Floats output, Floats grad_input, bool log,
                        int64_t rows, int64_t columns) {
  for_each_row(rows, [&](int64_t row) {
    const int64_t start = row * columns;
    float sum = 0;
    for_each_pack_in_row(columns, [&](int64_t i, int64_t left) {
      Pack terms = grad_output.load(start + i, left);
      const Pack y = log ? Pack::all(1) : output.load(start + i, left);
#pragma unroll
      for (int j = 0; j < kPack; ++j) terms[j] *= y[j];
      sum += pack_reduce(terms, Plus());
    });
    sum = row_reduce(sum, Plus());
    for_each_pack_in_row(columns, [&](int64_t i, int64_t left) {
      Pack grad = grad_output.load(start + i, left);
      const Pack y = output.load(start + i, left);
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        grad[j] = log ? fmaf(-__expf(y[j]), sum, grad[j]) : y[j] * (grad[j] - sum);
      }
      grad_input.store(start + i, left, grad);
    });
  });
}

void softmax_grad(const SoftmaxGrad& k, Stream& stream) {
  const Shape& shape = k.output.shape;
  run(softmax_grad_kernel, grid_for_rows(shape[0], shape[1]), stream, k.grad_output, k.output,
      k.grad_input, k.log, shape[0], shape[1]);
}

struct Classified {
  Floats logits;
  int64_t rows;
  int64_t columns;
  const int64_t* classes;
  int64_t ignore_index;
  float smoothing;
  Normalizer* normalizers;

  Classified(const View& view, const ClassTargets& targets, const View& normalizers)
      : logits(view),
        rows(view.shape[0]),
        columns(view.shape[1]),
        classes(targets.classes.data<int64_t>()),
        ignore_index(targets.ignore_index),
        smoothing(targets.smoothing),
        normalizers(normalizers.data<Normalizer>()) {}

  __device__ bool counts(int64_t target) const {
    return target != ignore_index && target >= 0 && target < columns;
  }
};

__global__ void __launch_bounds__(kMostThreads)
    cross_entropy_kernel(Classified k, float* losses, Fault fault) {
  for_each_row(k.rows, [&](int64_t row) {
    const int64_t target = k.classes[row];
    const int64_t start = row * k.columns;
    Normalizer normalizer{};
    float loss = 0;
    if (k.counts(target)) {
      normalizer = Logits{k.logits, start, k.columns}.normalizer();
      float gap = normalizer.largest - k.logits[start + target];
      if (k.smoothing > 0) {
        float sum = 0;
        for_each_pack_in_row(k.columns, [&](int64_t i, int64_t left) {
          sum += pack_reduce(k.logits.load(start + i, left), Plus());
        });
        const float mean = row_reduce(sum, Plus()) / static_cast<float>(k.columns);
        gap = (1 - k.smoothing) * gap + k.smoothing * (normalizer.largest - mean);
      }
      loss = gap + logf(normalizer.sum);
    } else if (target != k.ignore_index && threadIdx.x == 0) {
      fault.raise(row, target, k.columns - 1);
    }
    if (threadIdx.x != 0) return;
    k.normalizers[row] = normalizer;
    losses[row] = loss;
  });
}

void cross_entropy(const CrossEntropy& k, Stream& stream) {
  const Classified rows(k.logits, k.targets, k.normalizers);
  const Fault fault(stream,
                    "cross_entropy: target number {1} is {2}, but the classes are 0 to {3}; use "
                    "ignore_index for targets to skip");
  run(cross_entropy_kernel, grid_for_rows(rows.rows, rows.columns), stream, rows,
      k.losses.data<float>(), fault);
}

__global__ void __launch_bounds__(kMostThreads)
    cross_entropy_grad_kernel(Classified k, const float* grad_losses, int64_t stride,
                              Floats grad_logits) {
  for_each_row(k.rows, [&](int64_t row) {
    const int64_t start = row * k.columns;
    if (!k.counts(k.classes[row])) return write_zeros(grad_logits, start, k.columns);
    const Logits logits{k.logits, start, k.columns};
    logits.write_gradient(k.normalizers[row], k.classes[row], k.smoothing,
                          grad_losses[row * stride], grad_logits, start);
  });
}

void cross_entropy_grad(const CrossEntropyGrad& k, Stream& stream) {
  const Classified rows(k.logits, k.targets, k.normalizers);
  run(cross_entropy_grad_kernel, grid_for_rows(rows.rows, rows.columns), stream, rows,
      k.grad_losses.data<float>(), k.grad_losses.strides[0], k.grad_logits);
}

const Register<Softmax> registered_softmax(Device::cuda, softmax);
const Register<SoftmaxGrad> registered_softmax_grad(Device::cuda, softmax_grad);
const Register<CrossEntropy> registered_cross_entropy(Device::cuda, cross_entropy);
const Register<CrossEntropyGrad> registered_cross_entropy_grad(Device::cuda, cross_entropy_grad);

}  // namespace
}  // namespace lockstep::cuda
