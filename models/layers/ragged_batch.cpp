#include "models/layers/ragged_batch.hpp"

#include <algorithm>

#include "autograd/ops/composite_attention.hpp"
#include "autograd/ops/dense_view.hpp"
#include "kernels/attention/cached_attention.hpp"

namespace lockstep::layers {
namespace {

constexpr int kTokenAxis = 2;

/// The first token that the one at `position` sees.
int64_t first_seen(int64_t position, int64_t window) {
  return window > 0 ? std::max<int64_t>(position + 1 - window, 0) : 0;
}

/// Makes room for the run's keys. Old ones go in whole tiles, so that no sum changes its order.
void reserve(TextCache::Layer& held, const RaggedBatch::Run& run, const Tensor& key,
             int64_t window) {
  constexpr int64_t kTile = kernels::kAttentionKeyTile;
  const int64_t length = run.cache->length;
  const Tensor& old = held.keys_and_values;
  if (old.defined() && held.dropped + old.size(kTokenAxis) >= length + run.count) return;
  const int64_t first = first_seen(length, window) / kTile * kTile;
  const int64_t kept = length - first;
  const int64_t capacity = ((kept + run.count) * 5 / 4 / kTile + 1) * kTile;
  Tensor larger = empty({2, key.size(1), capacity, key.size(3)}, key.dtype(), key.device());
  if (kept > 0)
    larger.narrow(kTokenAxis, 0, kept).copy_(old.narrow(kTokenAxis, first - held.dropped, kept));
  held.keys_and_values = std::move(larger);
  held.dropped = first;
}

}  // namespace

TextCache::Layer& TextCache::layer(int64_t index) {
  if (index >= std::ssize(layers_)) layers_.resize(index + 1);
  return layers_[index];
}

TextCache TextCache::clone() const {
  TextCache copy = *this;
  for (Layer& layer : copy.layers_) {
    if (layer.keys_and_values.defined()) layer.keys_and_values = layer.keys_and_values.clone();
    for (Tensor& part : layer.state) part = part.clone();
  }
  return copy;
}

int64_t RaggedBatch::longest() const {
  int64_t most = 0;
  for (const Run& run : runs) most = std::max(most, run.cache->length + run.count);
  return most;
}

Tensor ragged_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                        const RaggedBatch& batch, int64_t layer, AttentionOptions options) {
  const Device device = query.device();
  const DType dtype = promote(query.dtype(), promote(key.dtype(), value.dtype()));
  const Tensor queries = with_dense_rows(query.to(dtype));
  const Tensor keys = with_dense_rows(key.to(dtype));
  const Tensor values = with_dense_rows(value.to(dtype));
  Tensor output = empty_heads(query.shape(), dtype, device);
  kernels::CachedAttention single_tokens{
      .query = acquire(queries),
      .key = acquire(keys),
      .value = acquire(values),
      .output = acquire(output),
      .scale = static_cast<float>(attention_scale(options, query.size(3))),
      .softcap = static_cast<float>(options.softcap)};
  single_tokens.texts.reserve(batch.runs.size());
  options.is_causal = options.enable_gqa = true;
  for (const RaggedBatch::Run& run : batch.runs) {
    TextCache::Layer& held = run.cache->layer(layer);
    reserve(held, run, keys, options.window);
    const int64_t length = run.cache->length - held.dropped;
    if (run.count == 1) {
      single_tokens.texts.push_back(
          {run.first, acquire(held.keys_and_values), length, first_seen(length, options.window)});
      continue;
    }
    const auto own = [&](const Tensor& all) {
      return all.narrow(kTokenAxis, run.first, run.count);
    };
    const Tensor all = held.keys_and_values.narrow(kTokenAxis, 0, length + run.count);
    const Tensor all_keys = all.narrow(0, 0, 1);
    const Tensor all_values = all.narrow(0, 1, 1);
    all_keys.slice(kTokenAxis, length).copy_(own(keys));
    all_values.slice(kTokenAxis, length).copy_(own(values));
    options.query_offset = length;
    own(output).copy_(scaled_dot_product_attention(own(queries), all_keys, all_values, options));
  }
  kernels::launch(device, single_tokens);
  return output;
}

}  // namespace lockstep::layers
