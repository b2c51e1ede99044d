// The kernels whose speed is measured in floating-point operations count them for the profiler.
#include <algorithm>

#include "kernels/attention.hpp"
#include "kernels/convolution.hpp"
#include "kernels/matmul.hpp"
#include "kernels/output_loss.hpp"
#include "runtime/spans.hpp"

namespace lockstep::kernels {
namespace {

// Of one product of queries and keys.
double score_operations(const AttentionProblem& problem) {
  const auto queries = static_cast<double>(problem.query.shape[2]);
  const auto keys = static_cast<double>(problem.key.shape[2]);
  const double seen = problem.causal
                          ? std::min(keys, static_cast<double>(problem.query_offset) + queries / 2)
                          : keys;
  return 2 * static_cast<double>(problem.query.numel()) * seen;
}

// As a direct convolution would have them.
double conv_operations(const View& output, const View& weight) {
  const int64_t taps = weight.shape[1] * weight.shape[2] * weight.shape[3];
  return 2 * static_cast<double>(output.numel()) * static_cast<double>(taps);
}

template <class Kernel>
void launch_counted(Device device, const Kernel& kernel, double operations) {
  if (active_recording != nullptr) count_operations(operations);
  launch<Kernel>(device, kernel);
}

}  // namespace

void launch(Device device, const Matmul& kernel) {
  launch_counted(
      device, kernel,
      2 * static_cast<double>(kernel.out.numel()) * static_cast<double>(kernel.a.shape[-1]));
}

void launch(Device device, const OutputLoss& kernel) {
  const double products = 1 + (kernel.grad_hidden ? 1 : 0) + (kernel.grad_weight ? 1 : 0);
  launch_counted(device, kernel,
                 2 * products * static_cast<double>(kernel.hidden.shape[0]) *
                     static_cast<double>(kernel.weight.numel()));
}

void launch(Device device, const Attention& kernel) {
  launch_counted(device, kernel, 2 * score_operations(kernel.problem));
}

void launch(Device device, const AttentionGrad& kernel) {
  launch_counted(device, kernel, 5 * score_operations(kernel.problem));  // the scores again, too
}

void launch(Device device, const Conv& kernel) {
  launch_counted(device, kernel, conv_operations(kernel.output, kernel.weight));
}

void launch(Device device, const ConvInputGrad& kernel) {
  launch_counted(device, kernel, conv_operations(kernel.grad_output, kernel.weight));
}

void launch(Device device, const ConvWeightGrad& kernel) {
  launch_counted(device, kernel, conv_operations(kernel.grad_output, kernel.grad_weight));
}

}  // namespace lockstep::kernels
