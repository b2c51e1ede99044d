#include "lockstep/autograd/ops/group_norm.hpp"

#include "autograd/composed/operands.hpp"
#include "lockstep/autograd/ops/batch_norm.hpp"
#include "lockstep/autograd/ops/normalization.hpp"

namespace lockstep {
namespace {

Tensor normalize_groups(const char* op, const Tensor& input, int64_t groups, const Tensor& weight,
                        const Tensor& bias, double eps) {
  const int64_t channels = input.size(1);
  if (groups < 1 || channels % groups != 0) {
    refuse(op, "{} groups do not divide the {} channels of {}", groups, channels, input.shape());
  }
  for (const Tensor& each : {weight, bias}) {
    if (!each.defined() || each.shape() == Shape{channels}) continue;
    refuse(op, "the weight or the bias has shape {}, but the input {} needs [{}]", each.shape(),
           input.shape(), channels);
  }
  const int64_t size = Shape(input.shape().begin() + 1, input.shape().end()).numel() / groups;
  const Tensor rows = input.reshape({input.size(0), groups, size});
  const Tensor normal = layer_norm(rows, {size}, {}, {}, eps).view(input.shape());
  if (!weight.defined() && !bias.defined()) return normal;
  // With fixed statistics of 0 and 1, this scales and shifts each channel in one pass.
  const Tensor mean = zeros({channels}, DType::float32, input.device());
  return batch_norm(normal, mean, ones_like(mean), weight, bias, {.eps = 0});
}

}  // namespace

Tensor group_norm(const Tensor& input, int64_t groups, const Tensor& weight, const Tensor& bias,
                  double eps) {
  require_floats("group_norm", input, 2, Shape::kMaxDims, "[N, C, ...]");
  return normalize_groups("group_norm", input, groups, weight, bias, eps);
}

Tensor instance_norm(const Tensor& input, const Tensor& weight, const Tensor& bias, double eps) {
  require_floats("instance_norm", input, 3, Shape::kMaxDims, "[N, C, L, ...]");
  if (Shape(input.shape().begin() + 2, input.shape().end()).numel() == 1) {
    refuse("instance_norm", "the input {} has one value a channel, which has no variance",
           input.shape());
  }
  return normalize_groups("instance_norm", input, input.size(1), weight, bias, eps);
}

}  // namespace lockstep
