#include "kernels/attention/cached_attention.hpp"

#include "kernels/attention/attention.hpp"
#include "kernels/copy/copy.hpp"

namespace lockstep::cuda {
namespace {

/// Tokens [first, first + count) of one sample of a [batch, heads, time, width] view.
View tokens_of(View view, int64_t sample, int64_t first, int64_t count) {
  view.address = view.data<std::byte>() +
                 (sample * view.strides[0] + first * view.strides[2]) * element_size(view.dtype);
  view.shape[0] = 1;
  view.shape[2] = count;
  return view;
}

void cached_attention(const kernels::CachedAttention& k, Stream& stream) {
  constexpr int kCuda = static_cast<int>(Device::cuda);
  const auto copy = kernels::implementations<kernels::Copy>[kCuda];
  const auto attend = kernels::implementations<kernels::Attention>[kCuda];
  for (const auto& [token, cache, length, first_key] : k.texts) {
    copy({tokens_of(k.key, 0, token, 1), tokens_of(cache, 0, length, 1)}, stream);
    copy({tokens_of(k.value, 0, token, 1), tokens_of(cache, 1, length, 1)}, stream);
    const int64_t seen = length + 1 - first_key;
    attend({{.query = tokens_of(k.query, 0, token, 1),
             .key = tokens_of(cache, 0, first_key, seen),
             .value = tokens_of(cache, 1, first_key, seen),
             .scale = k.scale,
             .softcap = k.softcap},
            tokens_of(k.output, 0, token, 1),
            k.workspace},
           stream);
  }
}

const kernels::Register<kernels::CachedAttention> registered_cached_attention(Device::cuda,
                                                                              cached_attention);

}  // namespace
}  // namespace lockstep::cuda
