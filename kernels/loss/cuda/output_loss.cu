#include "kernels/loss/cuda/fused_output_loss.hpp"
#include "kernels/loss/cuda/logits.cuh"
#include "kernels/loss/output_loss.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

__global__ void __launch_bounds__(kMostThreads)
    target_share_kernel(const int64_t* targets, int64_t count, int64_t ignore_index,
                        int64_t classes, float* share, Fault fault) {
  int64_t counted = 0;
  int64_t wrong = count;
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < count; i += blockDim.x) {
    const int64_t target = targets[i];
    counted += target != ignore_index ? 1 : 0;
    if (target != ignore_index && (target < 0 || target >= classes)) wrong = smaller(wrong, i);
  }
  if (wrong < count) fault.raise(targets[wrong], wrong, classes - 1);
  counted = block_reduce(counted, Plus());
  if (threadIdx.x == 0) *share = counted > 0 ? 1 / static_cast<float>(counted) : 0;
}

void target_share(const TargetShare& k, Stream& stream) {
  const Fault fault(stream,
                    "linear_cross_entropy: target {1} (element {2} of the targets) is not a class; "
                    "use 0 to {3}, or ignore_index to ignore it");
  const int64_t count = k.targets.numel();
  run(target_share_kernel, {1, grid_for_rows(1, count).threads.x}, stream,
      k.targets.data<int64_t>(), count, k.ignore_index, k.classes, k.share.data<float>(), fault);
}

struct Matrix {
  Floats values;
  int64_t stride;
};

// Each row is read twice and written once. With one block on a multiprocessor, a row of GPT-2's
// vocabulary (196 KiB) can stay in an H100's caches between the readings.
__global__ void __launch_bounds__(kMostThreads, 1)
    row_cross_entropy_kernel(Matrix logits, int64_t rows, int64_t classes, const int64_t* targets,
                             int64_t ignore_index, float* losses, Matrix grad, const float* factor,
                             float softcap) {
  for_each_row(rows, [&](int64_t r) {
    const int64_t target = targets[r];
    // The host has not yet seen whether TargetShare refused a target.
    if (target == ignore_index || target < 0 || target >= classes) {
      if (threadIdx.x == 0) losses[r] = 0;
      if (grad.values) write_zeros(grad.values, r * grad.stride, classes);
      return;
    }
    const Logits row{logits.values, r * logits.stride, classes, softcap};
    if (softcap > 0) row.apply_cap();
    const Normalizer normalizer = row.normalizer();
    if (threadIdx.x == 0) {
      losses[r] = logf(normalizer.sum) + (normalizer.largest - row.values[row.start + target]);
    }
    if (!grad.values) return;
    row_barrier();  // the gradient may overwrite that logit
    row.write_gradient(normalizer, target, 0, *factor, grad.values, r * grad.stride);
  });
}

void row_cross_entropy(const RowCrossEntropy& k, Stream& stream) {
  const int64_t rows = k.logits.shape[0];
  const int64_t classes = k.logits.shape[1];
  run(row_cross_entropy_kernel, grid_for_rows(rows, classes), stream,
      {k.logits, k.logits.strides[0]}, rows, classes, k.targets.data<int64_t>(), k.ignore_index,
      k.losses.data<float>(), {k.grad_logits, k.grad_logits ? k.grad_logits.strides[0] : 0},
      k.factor.data<float>(), k.softcap);
}

__global__ void scale_by_kernel(Floats from, const float* scalar, Floats to, bool in_place,
                                int64_t count) {
  const float factor = *scalar;
  if (in_place && factor == 1) return;
  for_each_pack(count, [&](int64_t i, int64_t left) {
    Pack values = from.load(i, left);
    for (float& value : values.values) value *= factor;
    to.store(i, left, values);
  });
}

void scale_by(const ScaleBy& k, Stream& stream) {
  const int64_t count = k.from.numel();
  // No more blocks than fill the device, since they often have nothing to do.
  const Grid grid = grid_for_packs(std::min(count, kFullGrid * kThreads * kPack));
  run(scale_by_kernel, grid, stream, k.from, k.factor.data<float>(), k.to,
      k.from.address == k.to.address, count);
}

void output_loss(const OutputLoss& k, Stream& stream) {
  if (k.softcap > 0 || !try_fused_output_loss(k, stream)) output_loss_by_steps(Device::cuda, k);
}

const Register<OutputLoss> registered_output_loss(Device::cuda, output_loss);
const Register<TargetShare> registered_target_share(Device::cuda, target_share);
const Register<RowCrossEntropy> registered_row_cross_entropy(Device::cuda, row_cross_entropy);
const Register<ScaleBy> registered_scale_by(Device::cuda, scale_by);

}  // namespace
}  // namespace lockstep::cuda
