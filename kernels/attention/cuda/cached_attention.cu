// A block takes one head of one text, and walks its cache as many keys at a time as it has threads.
#include "kernels/attention/cached_attention.hpp"

#include <cfloat>

#include "kernels/cuda/rows.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kKeysAtOnce = 128;
constexpr int kTextsInLaunch = 64;  // they travel as the kernel's arguments

struct CachedTexts {
  struct Text {
    void* cache;
    int64_t capacity;
    int64_t token;
    int64_t length;
    int64_t first_key;
  } each[kTextsInLaunch];
  DType dtype;
  int64_t kv_heads;
  int64_t width;

  /// Of a head's first key (half 0) or value (half 1) in the text's cache.
  __device__ int64_t offset(const Text& text, int half, int64_t kv_head) const {
    return (half * kv_heads + kv_head) * text.capacity * width;
  }
};

/// A view [1, heads, tokens, width].
struct TokenHeads {
  Floats values;
  int64_t head_stride;
  int64_t token_stride;

  TokenHeads(const View& view)
      : values(view), head_stride(view.strides[1]), token_stride(view.strides[2]) {}

  __device__ int64_t offset(int64_t head, int64_t token) const {
    return head * head_stride + token * token_stride;
  }
};

__global__ void append_to_caches(CachedTexts texts, TokenHeads key, TokenHeads value) {
  const CachedTexts::Text text = texts.each[blockIdx.y];
  const Floats cache(text.cache, texts.dtype);
  const int64_t head = blockIdx.x;
  for (int64_t i = threadIdx.x; i < texts.width; i += kKeysAtOnce) {
    const int64_t place = text.length * texts.width + i;
    cache.set(texts.offset(text, 0, head) + place, key.values[key.offset(head, text.token) + i]);
    cache.set(texts.offset(text, 1, head) + place,
              value.values[value.offset(head, text.token) + i]);
  }
}

__global__ void attend_to_caches(CachedTexts texts, TokenHeads query, TokenHeads output,
                                 float scale, float softcap) {
  const CachedTexts::Text text = texts.each[blockIdx.y];
  const Floats cache(text.cache, texts.dtype);
  const int64_t width = texts.width;
  const int64_t head = blockIdx.x;
  const int64_t kv_head = head / (gridDim.x / texts.kv_heads);
  float* weights = dynamic_shared<float>();
  float* scaled_query = weights + kKeysAtOnce;
  float* sums = scaled_query + width;  // each is one thread's alone
  for (int64_t i = threadIdx.x; i < width; i += kKeysAtOnce) {
    scaled_query[i] = query.values[query.offset(head, text.token) + i] * scale;
    sums[i] = 0;
  }
  __syncthreads();

  float top = -FLT_MAX;
  float total = 0;
  for (int64_t first = text.first_key; first <= text.length; first += kKeysAtOnce) {
    const int64_t count = smaller(kKeysAtOnce, text.length + 1 - first);
    float score = -INFINITY;
    if (threadIdx.x < count) {
      const int64_t key = texts.offset(text, 0, kv_head) + (first + threadIdx.x) * width;
      score = 0;
      for (int64_t i = 0; i < width; i += kPack) {
        const Pack part = cache.load(key + i, width - i);
#pragma unroll
        for (int j = 0; j < kPack; ++j) {
          if (i + j < width) score = fmaf(part[j], scaled_query[i + j], score);
        }
      }
      if (softcap > 0) score = tanhf(score / softcap) * softcap;
    }
    const float new_top = fmaxf(top, block_reduce(score, Larger()));
    const float keep = expf(top - new_top);
    top = new_top;
    weights[threadIdx.x] = expf(score - top);
    total = fmaf(total, keep, block_reduce(weights[threadIdx.x], Plus()));  // also a barrier
    const int64_t values = texts.offset(text, 1, kv_head) + first * width;
    for (int64_t i = threadIdx.x; i < width; i += kKeysAtOnce) {
      float sum = sums[i] * keep;
      for (int64_t key = 0; key < count; ++key)
        sum = fmaf(weights[key], cache[values + key * width + i], sum);
      sums[i] = sum;
    }
  }
  for (int64_t i = threadIdx.x; i < width; i += kKeysAtOnce)
    output.values.set(output.offset(head, text.token) + i, sums[i] / total);
}

void cached_attention(const kernels::CachedAttention& k, Stream& stream) {
  CachedTexts texts{{}, k.query.dtype, k.key.shape[1], k.query.shape[3]};
  for (size_t first = 0; first < k.texts.size(); first += kTextsInLaunch) {
    const auto count =
        static_cast<unsigned>(std::min<size_t>(kTextsInLaunch, k.texts.size() - first));
    for (unsigned i = 0; i < count; ++i) {
      const auto& [token, cache, length, first_key] = k.texts[first + i];
      texts.each[i] = {cache.address, cache.shape[2], token, length, first_key};
    }
    const auto blocks = [&](const View& view) {
      return dim3(static_cast<unsigned>(view.shape[1]), count);
    };
    run(append_to_caches, {blocks(k.key), kKeysAtOnce}, stream, texts, k.key, k.value);
    run(attend_to_caches,
        {blocks(k.query), kKeysAtOnce, (kKeysAtOnce + 2 * texts.width) * sizeof(float)}, stream,
        texts, k.query, k.output, k.scale, k.softcap);
  }
}

const kernels::Register<kernels::CachedAttention> registered_cached_attention(Device::cuda,
                                                                              cached_attention);

}  // namespace
}  // namespace lockstep::cuda
