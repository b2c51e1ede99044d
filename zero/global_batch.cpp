// Two loops with the loss between them. The first builds each micro-batch's graph, and the second
// sends the loss's gradient through it. So the gradients are summed in order, like any others.
#include "lockstep/zero/global_batch.hpp"

#include <algorithm>

#include "autograd/tape/arrays.hpp"
#include "dist/wire.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "lockstep/zero/collectives.hpp"
#include "runtime/context.hpp"
#include "runtime/scoped_value.hpp"
#include "zero/engine_state.hpp"

namespace lockstep {
namespace {

/// One output of one micro-batch.
struct FeaturePart {
  DType dtype = DType::float32;
  bool needs_grad = false;
  Shape shape;
  int64_t first_row = 0;     // in the global batch
  int64_t gathered_row = 0;  // among the ranks' parts, one rank after another
};

using OwnFeatures = std::map<int64_t, std::vector<Tensor>>;  // by micro-batch
using FeatureParts = std::map<int64_t, std::vector<FeaturePart>>;

std::vector<Tensor> in_full_precision(std::vector<Tensor> features) {
  for (Tensor& feature : features) {
    if (!feature.defined() || feature.dim() == 0) {
      fail("backward_over_global_batch: encode must return tensors that have a row axis");
    }
    if (is_floating(feature.dtype())) feature = feature.to(DType::float32);
  }
  return features;
}

void require_joinable(const FeatureParts& parts) {
  const std::vector<FeaturePart>& first = parts.begin()->second;
  for (const auto& [index, outputs] : parts) {
    if (outputs.size() != first.size() || outputs.empty()) {
      fail(
          "backward_over_global_batch: encode returned {} tensors for micro-batch 0 and {} for "
          "micro-batch {}; return equally many, and at least one",
          first.size(), outputs.size(), index);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      Shape shape = outputs[i].shape;
      shape[0] = first[i].shape[0];
      if (shape == first[i].shape && outputs[i].dtype == first[i].dtype) continue;
      fail(
          "backward_over_global_batch: tensor {} is {} of shape {} for micro-batch 0, but {} of "
          "shape {} for micro-batch {}; only the first axis may differ",
          i, first[i].dtype, first[i].shape, outputs[i].dtype, outputs[i].shape, index);
    }
  }
}

/// A collective.
FeatureParts describe_all_parts(const OwnFeatures& own) {
  dist::Writer mine;
  for (const auto& [index, features] : own) {
    std::vector<FeaturePart> outputs;
    for (const Tensor& each : features) {
      outputs.push_back({each.dtype(), each.requires_grad(), each.shape()});
    }
    mine.put(index).put(outputs);
  }
  FeatureParts parts;
  std::vector<int64_t> gathered_order;
  for (const std::string& bytes : all_gather("joining the global batch", mine.bytes())) {
    for (dist::Reader reader(bytes); !reader.done();) {
      gathered_order.push_back(reader.get<int64_t>());
      parts[gathered_order.back()] = reader.get<std::vector<FeaturePart>>();
    }
  }
  require_joinable(parts);
  for (size_t i = 0; i < parts.at(0).size(); ++i) {
    int64_t row = 0;
    for (auto& [index, outputs] : parts) {
      outputs[i].first_row = std::exchange(row, row + outputs[i].shape[0]);
    }
    row = 0;
    for (const int64_t index : gathered_order) {
      FeaturePart& part = parts.at(index)[i];
      part.gathered_row = std::exchange(row, row + part.shape[0]);
    }
  }
  return parts;
}

/// A collective. The result is a leaf.
Tensor join_output(const OwnFeatures& own, const FeatureParts& parts, size_t output,
                   Device device) {
  const NoGrad no_grad;
  const FeaturePart& first = parts.at(0)[output];
  Shape no_rows = first.shape;
  no_rows[0] = 0;
  std::vector<Tensor> pieces = {empty(no_rows, first.dtype, device)};
  for (const auto& [index, features] : own) pieces.push_back(features[output].to(device));
  const Tensor gathered = all_gather(cat(pieces));
  pieces.clear();
  bool needs_grad = false;
  for (const auto& [index, outputs] : parts) {
    const FeaturePart& part = outputs[output];
    pieces.push_back(gathered.narrow(0, part.gathered_row, part.shape[0]));
    needs_grad |= part.needs_grad;
  }
  return cat(pieces).detach().requires_grad_(needs_grad);
}

/// A scalar that has the loss's value, and gives each feature its gradient times `factor`.
Tensor stand_in_loss(const Tensor& loss, const std::vector<Tensor>& features,
                     const std::vector<Tensor>& gradients, double factor) {
  Op op("the loss over the global batch", features);
  for (const Tensor& gradient : gradients) op.save(gradient);
  const int count = static_cast<int>(gradients.size());
  return op.finish(loss.detach().to(DType::float32).to(op.device()).view({}),
                   [count, factor](Backward& b) {
                     const Tensor scale = b.grad() * factor;
                     for (int i = 0; i < count; ++i) b.set_grad(i, b.saved(i) * scale);
                   });
}

}  // namespace

void backward_over_global_batch(Engine& engine,
                                const std::function<std::vector<Tensor>(const MicroBatch&)>& encode,
                                const std::function<Tensor(const std::vector<Tensor>&)>& loss) {
  OwnFeatures own;
  for (const MicroBatch micro : engine.micro_batches()) {
    own[micro.index] = in_full_precision(encode(micro));
    if (*micro.weight_slot != 1) {
      fail("backward_over_global_batch: encode set a weight; weigh the samples in the loss");
    }
  }
  const std::map<std::string, double> metrics = engine.metrics();

  const Device device = engine.state().model.layout().device;
  const ScopedValue on_device(Context::current().default_device, device);
  const FeatureParts parts = describe_all_parts(own);
  std::vector<Tensor> all;
  for (size_t i = 0; i < parts.at(0).size(); ++i) all.push_back(join_output(own, parts, i, device));
  const Tensor total = loss(all);
  if (total.numel() != 1) {
    fail("backward_over_global_batch: the loss has the shape {}; return its mean", total.shape());
  }
  // With a seed, the pass reports no loss; the micro-batches do that.
  const bool reaches_features = std::ranges::any_of(all, &Tensor::requires_grad);
  total.backward(reaches_features ? ones_like(total) : Tensor());

  for (const MicroBatch micro : engine.micro_batches()) {
    std::vector<Tensor> features;
    std::vector<Tensor> gradients;
    const auto graph = own.extract(micro.index);  // freed after this micro-batch
    for (size_t i = 0; const Tensor& feature : graph.mapped()) {
      const FeaturePart& part = parts.at(micro.index)[i];
      const Tensor gradient = all[i++].grad();
      if (!part.needs_grad || !gradient.defined()) continue;
      features.push_back(feature.to(device));
      gradients.push_back(gradient.narrow(0, part.first_row, part.shape[0]));
    }
    // The engine takes the mean over micro-batches, and this is to be their sum.
    const auto count = static_cast<double>(parts.size());
    if (!features.empty()) stand_in_loss(total, features, gradients, count).backward();
  }
  engine.state().accumulation.set_metrics(metrics);
}

}  // namespace lockstep
