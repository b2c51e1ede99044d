#include "lockstep/models/positions.hpp"

#include "lockstep/autograd/ops/indexing.hpp"
#include "models/layers/causal_attention.hpp"
#include "models/layers/ragged_batch.hpp"

namespace lockstep {
namespace {

constexpr int kTime = 2;

/// Writes `more` behind the first `length` tokens of `store`, and returns them all.
Tensor append(Tensor& store, int64_t length, const Tensor& more) {
  const int64_t total = length + more.size(kTime);
  if (!store.defined() || store.size(kTime) < total) {
    Shape shape = more.shape();
    shape[kTime] = total + length;
    Tensor larger = empty(shape, more.dtype(), more.device());
    if (length > 0) larger.narrow(kTime, 0, length).copy_(store.narrow(kTime, 0, length));
    store = std::move(larger);
  }
  store.narrow(kTime, length, more.size(kTime)).copy_(more);
  return store.narrow(kTime, 0, total);
}

}  // namespace

std::pair<Tensor, Tensor> KeyValueCache::extend(int64_t layer, const Tensor& key,
                                                const Tensor& value) {
  if (layer >= std::ssize(layers_)) layers_.resize(layer + 1);
  Layer& held = layers_.at(layer);
  std::pair all(append(held.keys, held.length, key), append(held.values, held.length, value));
  held.length += key.size(kTime);
  return all;
}

std::vector<Tensor>& KeyValueCache::recurrent_state(int64_t layer, int64_t tokens) {
  if (layer >= std::ssize(layers_)) layers_.resize(layer + 1);
  layers_.at(layer).length += tokens;
  return layers_.at(layer).state;
}

Tensor layers::attend(const Tensor& query, const Tensor& key, const Tensor& value,
                      const Positions& positions, int64_t layer, AttentionOptions options) {
  if (positions.batch != nullptr) {
    return ragged_attention(query, key, value, *positions.batch, layer, std::move(options))
        .transpose(1, 2)
        .flatten(2);
  }
  if (const Tensor& sequences = positions.sequences; sequences.defined()) {
    const auto spread = [&](const Tensor& x) {
      const Tensor tokens = x.transpose(1, 2).flatten(0, 1).flatten(1);
      return index_select(tokens, 0, sequences.flatten())
          .view({sequences.size(0), sequences.size(1), x.size(1), x.size(3)})
          .transpose(1, 2);
    };
    const Tensor queries = spread(query);
    const Tensor keys = spread(key);
    const Tensor mixed = attend(queries, keys, spread(value), {}, layer, options);
    return index_select(mixed.flatten(0, 1), 0, positions.places).unsqueeze(0);
  }
  const auto [keys, values] = positions.cache != nullptr
                                  ? positions.cache->extend(layer, key, value)
                                  : std::pair(key, value);
  options.is_causal = options.enable_gqa = true;
  options.query_offset = keys.size(kTime) - query.size(kTime);
  options.document_starts = positions.document_starts;
  return scaled_dot_product_attention(query, keys, values, options).transpose(1, 2).flatten(2);
}

Tensor causal_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                        const Positions& positions, int64_t layer, double dropout_p) {
  return layers::attend(query, key, value, positions, layer, {.dropout_p = dropout_p});
}

}  // namespace lockstep
