#include "models/layers/mixture.hpp"

#include <algorithm>
#include <numeric>

#include "autograd/ops/experts.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/dropout.hpp"
#include "lockstep/autograd/ops/embedding.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "lockstep/autograd/ops/softmax.hpp"
#include "models/layers/projection.hpp"
#include "nn/lora.hpp"

namespace lockstep::layers {
namespace {

/// Unlike those of a ModuleList, its children are no blocks: they are gathered together.
class Experts : public ModuleBase {
 public:
  FeedForward& add(int64_t index, int64_t width, const FeedForwardOptions& options) {
    return register_module<FeedForward>(std::to_string(index), width, options);
  }
};

/// The choices in the order of their experts.
struct Groups {
  std::vector<int64_t> sizes;
  Tensor choices;  // each one's place among all choices
  Tensor tokens;   // and the token that made it
};

Groups group_by_expert(const Tensor& choices, int64_t experts) {
  const Device device = choices.device();
  const int64_t count = choices.numel();
  std::vector<int64_t> chosen(count);
  if (device == Device::meta) {  // a plan has no values, and memory does not depend on them
    std::ranges::generate(chosen, [&, next = int64_t{0}]() mutable { return next++ % experts; });
  } else {
    chosen = choices.to_vector<int64_t>();
  }
  std::vector<int64_t> sizes(experts);
  for (const int64_t expert : chosen) ++sizes[expert];
  std::vector<int64_t> next(experts);
  std::exclusive_scan(sizes.begin(), sizes.end(), next.begin(), int64_t{0});
  std::vector<int64_t> places(count);
  std::vector<int64_t> tokens(count);
  const int64_t per_token = choices.size(1);
  for (int64_t place = 0; place < count; ++place) {
    const int64_t row = next[chosen[place]]++;
    places[row] = place;
    tokens[row] = place / per_token;
  }
  return {sizes, from_memory(places.data(), {count}, DType::int64, device),
          from_memory(tokens.data(), {count}, DType::int64, device)};
}

/// Each group of rows through its own layer.
Tensor through_layers(const std::vector<Linear*>& layers, const Tensor& x,
                      const std::vector<int64_t>& sizes) {
  std::vector<Tensor> weights;
  std::vector<Tensor> downs;
  std::vector<Tensor> ups;
  for (const Linear* layer : layers) {
    weights.push_back(layer->weight);
    if (!layer->adapter) continue;
    downs.push_back(layer->adapter->down.weight);
    ups.push_back(layer->adapter->up.weight);
  }
  if (downs.empty()) return grouped_linear(x, weights, sizes);
  const auto is_like_first = [&](const Linear* layer) {
    return layer->adapter->options.rank == layers[0]->adapter->options.rank &&
           layer->adapter->scale() == layers[0]->adapter->scale();
  };
  if (downs.size() < layers.size() || !std::ranges::all_of(layers, is_like_first)) {
    std::vector<Tensor> groups = split(x, sizes);
    for (size_t i = 0; i < groups.size(); ++i) groups[i] = (*layers[i])(groups[i]);
    return cat(groups);
  }
  const LoraAdapter& adapter = *layers[0]->adapter;
  const Tensor result = grouped_linear(x, weights, sizes);
  const Tensor dropped = dropout(x, adapter.options.dropout, adapter.down.is_training());
  return result +
         grouped_linear(grouped_linear(dropped, downs, sizes) * adapter.scale(), ups, sizes);
}

}  // namespace

Mixture::Mixture(int64_t width, const MixtureOptions& options)
    : options_(options), router_(register_module<Weight>("gate", Shape{options.experts, width})) {
  auto& experts = register_module<Experts>("experts");
  for (int64_t index = 0; index < options.experts; ++index) {
    const FeedForward& expert = experts.add(index, width, options.expert);
    gates_.push_back(expert.gate);
    ups_.push_back(expert.up);
    downs_.push_back(expert.down);
  }
}

std::pair<Tensor, Routing> Mixture::forward(const Tensor& x, const Tensor& residual) {
  const double jitter = is_training() ? options_.jitter : 0;
  const Tensor rows =
      (jitter > 0 ? x * (rand_like(x) * (2 * jitter) + (1 - jitter)) : x).flatten(0, 1);
  const Tensor probabilities = softmax(linear(rows, router_.values).to(DType::float32), -1);
  auto [shares, choices] = topk(probabilities, options_.chosen);
  if (options_.normalizes) shares = shares / shares.sum(-1, true);

  const Groups groups = group_by_expert(choices, options_.experts);
  const Tensor inputs = embedding(groups.tokens, rows);
  const Tensor gate = through_layers(gates_, inputs, groups.sizes);
  Tensor hidden =
      gated(options_.expert.activation, gate, through_layers(ups_, inputs, groups.sizes));
  // The shares go in before the last layer, so that backward does not need its result.
  hidden = hidden * embedding(groups.choices, shares.reshape({-1, 1})).to(hidden.dtype());
  const Tensor outputs = through_layers(downs_, hidden, groups.sizes);
  const Tensor sums = sum_rows_by_id(groups.tokens, outputs, rows.size(0)).view(x.shape());
  return {residual.defined() ? (sums + residual).to(residual.dtype()) : sums.to(x.dtype()),
          {probabilities, choices}};
}

}  // namespace lockstep::layers
