// With one query there are none to fill the lanes, so here the keys do. Each sum has the terms and
// the order that it has in attention.cpp.
#include "kernels/attention/cached_attention.hpp"

#include <atomic>
#include <cfloat>
#include <cstring>

#include "kernels/attention/cpu/score_scale.hpp"
#include "kernels/simd/rows.hpp"
#include "kernels/simd/targets.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/cpu/cached_attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/math-inl.hpp"
#include "kernels/simd/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kKeys = kAttentionKeyTile;
constexpr int kMostVectors = std::min<int64_t>(8, kKeys / kLanes);

template <int kVectors>
HWY_INLINE void add_to_vectors(const float* factors, const float* rows, int64_t stride,
                               int64_t count, float keep, float* sums) {
  Floats held[kVectors];
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) held[v] = load(sums + v * kLanes) * splat(keep);
  for (int64_t i = 0; i < count; ++i, rows += stride) {
    const Floats factor = splat(factors[i]);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v)
      held[v] = hn::MulAdd(factor, load(rows + v * kLanes), held[v]);
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) store(held[v], sums + v * kLanes);
}

/// sums = keep × sums + Σ factors[i] × rows[i], in order. It rounds `columns` up to 4 vectors.
void add_rows(const float* factors, const float* rows, int64_t stride, int64_t count,
              int64_t columns, float keep, float* sums) {
  int64_t i = 0;
  for (; columns - i > (kMostVectors - 4) * kLanes; i += kMostVectors * kLanes)
    add_to_vectors<kMostVectors>(factors, rows + i, stride, count, keep, sums + i);
  if (i < columns) add_to_vectors<4>(factors, rows + i, stride, count, keep, sums + i);
}

/// One head's softmax over the keys so far.
struct RunningSoftmax {
  float max;
  float sum;

  /// Turns `count` scores into weights, and returns what that does to the earlier ones.
  float add(float* scores, int64_t count, float scale, float softcap) {
    Floats tops = splat(max);
    for_each_vector(count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
      Floats score = load(scores + i) * splat(scale);
      if (softcap > 0) score = tanh(score * splat(1 / softcap)) * splat(softcap);
      store(score, scores + i);
      tops = hn::Max(tops, hn::IfThenElse(first_lanes(lanes), score, tops));
    });
    const float top = max_of_lanes(tops);
    for (int64_t i = 0; i < count; i += kLanes)
      store(exp_bounded(load(scores + i) - splat(top)), scores + i);
    float total = 0;
    for (int64_t i = 0; i < count; ++i) total += scores[i];
    const Floats keep = exp_bounded(splat(max - top));
    sum = hn::GetLane(hn::MulAdd(splat(sum), keep, splat(total)));
    max = top;
    return hn::GetLane(keep);
  }
};

int64_t offset_of(const View& view, int64_t head, int64_t token) {
  return head * view.strides[1] + token * view.strides[2];
}

/// A cache has left the CPU's caches since the last token, as all the weights have passed through.
void prefetch_bytes(const void* first, int64_t begin, int64_t end) {
  for (; begin < end; begin += 64)
    __builtin_prefetch(static_cast<const std::byte*>(first) + begin, 0, 2);
}

/// The heads that share one head of keys and values.
void attend_group(const CachedAttention& k, const CachedAttention::Text& text, int64_t kv_head) {
  const int64_t width = k.query.shape[3];
  const int64_t padded = (width + kKeys - 1) / kKeys * kKeys;
  const int64_t group = k.query.shape[1] / k.key.shape[1];
  const DType dtype = text.cache.dtype;
  const ScoreScale scale(k.scale, dtype);
  const int64_t key_bytes = width * element_size(dtype);
  const auto cached = [&](int64_t half, int64_t key) {
    return element_address(text.cache,
                           half * text.cache.strides[0] + offset_of(text.cache, kv_head, key));
  };
  for (const int half : {0, 1}) {
    const View& fresh = half == 0 ? k.key : k.value;
    std::memcpy(cached(half, text.length),
                element_address(fresh, offset_of(fresh, kv_head, text.token)), key_bytes);
  }

  const int64_t floats = (2 * kKeys + 1 + 2 * group) * padded + kKeys + 2 * group;
  auto* rows = reinterpret_cast<float*>(thread_scratch(0, floats * sizeof(float)));
  float* transposed = rows + (kKeys + 1) * padded;
  float* queries = transposed + kKeys * padded;
  float* sums = queries + group * padded;
  float* scores = sums + group * padded;
  float* state = scores + kKeys;
  std::fill_n(sums, group * padded, 0.0F);
  for (int64_t h = 0; h < group; ++h) {
    float* query = queries + h * padded;
    to_floats(element_address(k.query, offset_of(k.query, kv_head * group + h, text.token)), dtype,
              query, width);
    for_each_vector(width, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
      store(load(query + i, lanes) * splat(scale.of_queries), query + i);
    });
    state[2 * h] = -FLT_MAX;
    state[2 * h + 1] = 0;
  }

  for (int64_t first = text.first_key, count = 0; first <= text.length; first += count) {
    count = std::min(text.length + 1 - first, kKeys - first % kKeys);
    // What lies beyond the keys reaches no result, but leftovers there could be slow to multiply.
    const int64_t lanes = (count + 4 * kLanes - 1) / (4 * kLanes) * (4 * kLanes);
    std::fill(rows + count * width, rows + lanes * width + padded, 0.0F);
    to_floats(cached(0, first), dtype, rows, count * width);
    for (int64_t key = 0; key < lanes; key += kLanes) {
      prefetch_bytes(cached(1, first), key * key_bytes, std::min(key + kLanes, count) * key_bytes);
      transpose_lanes(rows + key * width, width, width, transposed + key, kKeys);
    }
    const int64_t next_bytes = std::min(text.length + 1 - first - count, kKeys) * key_bytes;
    to_floats(cached(1, first), dtype, rows, count * width);
    for (int64_t h = 0; h < group; ++h) {
      prefetch_bytes(cached(0, first + count), next_bytes * h / group,
                     next_bytes * (h + 1) / group);
      std::fill_n(scores, kKeys, 0.0F);
      add_rows(queries + h * padded, transposed, kKeys, width, count, 1, scores);
      RunningSoftmax softmax{state[2 * h], state[2 * h + 1]};
      const float keep = softmax.add(scores, count, scale.of_products, k.softcap);
      state[2 * h] = softmax.max;
      state[2 * h + 1] = softmax.sum;
      add_rows(scores, rows, width, count, width, keep, sums + h * padded);
    }
  }

  for (int64_t h = 0; h < group; ++h) {
    float* row = sums + h * padded;
    const Floats inverse = splat(1 / state[2 * h + 1]);
    // Adding 0 gives a zero the sign that it has there.
    for (int64_t i = 0; i < width; i += kLanes) store(load(row + i) * inverse + splat(0), row + i);
    write_row(k.output, offset_of(k.output, kv_head * group + h, text.token), width, row);
  }
}

// Texts differ in length, so threads take tasks as they come free.
void attend_cached(const CachedAttention& k) {
  const int64_t kv_heads = k.key.shape[1];
  const int64_t tasks = std::ssize(k.texts) * kv_heads;
  std::atomic<int64_t> next = 0;
  parallel_for(tasks, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    for (int64_t task = next++; task < tasks; task = next++)
      attend_group(k, k.texts[task / kv_heads], task % kv_heads);
  });
}

}  // namespace
}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
LOCKSTEP_REGISTER_SIMD(CachedAttention, attend_cached);
}  // namespace lockstep::kernels
#endif
