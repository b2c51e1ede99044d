// The pieces of tiled attention. A tile of scores is kept as [keys, queries], with the queries in
// the lanes: a softmax then needs no sum across lanes, and of all operands only the queries (and
// the output's gradient) need transposing.
#if defined(LOCKSTEP_ATTENTION_TILES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_ATTENTION_TILES_INL
#undef LOCKSTEP_ATTENTION_TILES_INL
#else
#define LOCKSTEP_ATTENTION_TILES_INL
#endif

#include "kernels/attention/attention.hpp"
#include "kernels/attention/cpu/prefetch_queue.hpp"
#include "kernels/simd/math-inl.hpp"
#include "kernels/simd/random-inl.hpp"
#include "runtime/fail.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE::attention {

constexpr int64_t kQueries = 32;       // in a tile
constexpr int64_t kKeys = kRandomRun;  // in a tile
constexpr int64_t kTile = kQueries * kKeys;
// The registers hold kRows × kColumns sums.
constexpr int64_t kRows = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 8 : 4;
constexpr int64_t kColumns = 2 * kLanes;

constexpr int64_t round_up(int64_t x, int64_t unit) { return (x + unit - 1) / unit * unit; }

struct Range {
  int64_t begin, end;
  bool empty() const { return begin >= end; }
};

/// c[r, :] = start(r, c's address) + Σ a[r × a_row + k × a_step] × b[k, :] over k in `depth`, for
/// kRows rows of kVectors vectors, all times `scale`. Rows of `b` and `c` are `stride` apart.
template <int kVectors = 2, class Start>
HWY_INLINE void multiply(const float* a, int64_t a_row, int64_t a_step, const float* b, float* c,
                         int64_t stride, Range depth, const Start& start, float scale = 1) {
  constexpr int kSums = kRows * kVectors;
  const auto address = [&](int i) LOCKSTEP_INLINE {
    return c + i / kVectors * stride + i % kVectors * kLanes;
  };
  Floats sums[kSums];
#pragma GCC unroll 16
  for (int i = 0; i < kSums; ++i) sums[i] = start(i / kVectors, address(i));
#pragma GCC unroll 4
  for (int64_t k = depth.begin; k < depth.end; ++k) {
#pragma GCC unroll 16
    for (int i = 0; i < kSums; ++i) {
      const Floats factor = splat(a[i / kVectors * a_row + k * a_step]);
      sums[i] = hn::MulAdd(factor, load(b + k * stride + i % kVectors * kLanes), sums[i]);
    }
  }
  if (scale != 1) {
#pragma GCC unroll 16
    for (int i = 0; i < kSums; ++i) sums[i] = sums[i] * splat(scale);
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSums; ++i) store(sums[i], address(i));
}

/// Instruction sets differ in how many hidden keys they add with a weight of 0, which can change
/// the sign of a sum that is zero. This makes it positive.
HWY_INLINE Floats scale_sum(Floats sum, Floats factor) { return sum * factor + splat(0); }

/// Which keys kQueries consecutive queries see. Those past the end see what the last one does.
class Visibility {
 public:
  Visibility() = default;
  Visibility(const AttentionProblem& p, int64_t batch, int64_t first_query) {
    const int64_t queries = p.query.shape[2];
    const int64_t last_key = p.key.shape[2] - 1;
    const int64_t offset = p.causal ? std::min(p.query_offset, last_key) : last_key;
    const int32_t* starts = p.document_starts.data<int32_t>();
    for (int64_t i = 0; i < kQueries; ++i) {
      const int64_t query = std::min(first_query + i, queries - 1);
      last_[i] = static_cast<int32_t>(std::min(query + offset, last_key));
      first_[i] = starts != nullptr ? starts[batch * queries + query] : 0;
      if (first_[i] < 0 || first_[i] > last_[i]) {
        fail(
            "attention: document_starts[{}, {}] is {}; use the position of the first token of that "
            "query's document, from 0 to {}",
            batch, query, first_[i], last_[i]);
      }
    }
    earliest_ = *std::min_element(first_, first_ + kQueries);
    latest_start_ = *std::max_element(first_, first_ + kQueries);
  }

  // Keys are counted from `tile`, the first key of a tile.

  /// The keys of the tile that any query sees, widened to multiples of kRows.
  Range keys(int64_t tile) const { return keys_for_lanes(kQueries - 1, tile); }
  /// The same for the queries up to the end of this one's vector and register tile. The products
  /// read no score beyond these.
  Range keys_for_lanes(int64_t query, int64_t tile) const {
    const Range seen = keys_up_to(query | (std::max(kLanes, kRows) - 1), tile);
    if (seen.empty()) return {0, 0};
    return {seen.begin / kRows * kRows, round_up(seen.end, kRows)};
  }
  /// Covers the keys of the tile that the queries up to `query` see.
  Range keys_up_to(int64_t query, int64_t tile) const {
    return {std::max<int64_t>(earliest_ - tile, 0), std::min(last_[query] + 1 - tile, kKeys)};
  }
  /// Covers the queries that see this key or a later one.
  Range queries_from(int64_t key, int64_t tile) const {
    return {std::max<int64_t>(tile + key - last_[0], 0), kQueries};
  }

  /// Sets the scores of the keys not seen to minus infinity.
  void hide(float* scores, int64_t tile) const {
    for (int64_t q = 0; q < kQueries; q += kLanes) {
      Range keys = keys_for_lanes(q, tile);
      if (latest_start_ <= tile + keys.begin)
        keys.begin = std::max(keys.begin, last_[q] + 1 - tile);
      const Ints first = hn::LoadU(kInts, first_ + q);
      const Ints last = hn::LoadU(kInts, last_ + q);
      for (int64_t key = keys.begin; key < keys.end; ++key) {
        const Ints position = hn::Set(kInts, static_cast<int32_t>(tile + key));
        const Mask hidden =
            hn::RebindMask(kFloats, hn::Or(hn::Lt(position, first), hn::Gt(position, last)));
        float* score = scores + key * kQueries + q;
        store(hn::IfThenElse(hidden, splat(-INFINITY), load(score)), score);
      }
    }
  }

 private:
  int32_t first_[kQueries];
  int32_t last_[kQueries];  // never falls, and rises by at most 1
  int64_t earliest_;
  int64_t latest_start_;
};

/// scores[keys, kQueries] = scale × rows[keys, :width] · transposed[:width, kQueries], at least
/// where seen.
HWY_NOINLINE inline void dot_products(const float* rows, const Visibility& seen, int64_t tile,
                                      const float* transposed, int64_t width, int64_t padded,
                                      float scale, float* scores, PrefetchQueue& soon) {
  const auto zero = [](int, const float*) LOCKSTEP_INLINE { return splat(0); };
  for (int64_t q = 0; q < kQueries; q += kColumns) {
    const int64_t later = q + kLanes;
    const Range keys = seen.keys_for_lanes(later, tile);
    const int64_t end_of_both = seen.keys_for_lanes(q, tile).end;
    for (int64_t key = keys.begin; key < keys.end; key += kRows) {
      soon.fetch_some();
      const float* a = rows + key * padded;
      float* c = scores + key * kQueries;
      if (key < end_of_both) {
        multiply(a, padded, 1, transposed + q, c + q, kQueries, {0, width}, zero, scale);
      } else {
        multiply<1>(a, padded, 1, transposed + later, c + later, kQueries, {0, width}, zero, scale);
      }
    }
  }
}

/// sums[kQueries, padded] = keep × sums + weightsᵀ · rows, with one `keep` for each query.
HWY_NOINLINE inline void add_over_keys(const float* weights, const Visibility& seen, int64_t tile,
                                       const float* rows, int64_t padded, const float* keep,
                                       float* sums, PrefetchQueue& soon) {
  for (int64_t column = 0; column < padded; column += kColumns) {
    for (int64_t q = 0; q < kQueries; q += kRows) {
      soon.fetch_some();
      multiply(weights + q, 1, kQueries, rows + column, sums + q * padded + column, padded,
               seen.keys_up_to(q + kRows - 1, tile), [&](int r, const float* sum) LOCKSTEP_INLINE {
                 return load(sum) * splat(keep[q + r]);
               });
    }
  }
}

/// sums[keys, padded] += weights · rows[kQueries, padded]
HWY_NOINLINE inline void add_over_queries(const float* weights, const Visibility& seen,
                                          int64_t tile, const float* rows, int64_t padded,
                                          float* sums, PrefetchQueue& soon) {
  const Range keys = seen.keys(tile);
  for (int64_t key = keys.begin; key < keys.end; key += kRows) {
    for (int64_t column = 0; column < padded; column += kColumns) {
      soon.fetch_some();
      multiply(weights + key * kQueries, kQueries, 1, rows + column, sums + key * padded + column,
               padded, seen.queries_from(key, tile),
               [](int, const float* sum) LOCKSTEP_INLINE { return load(sum); });
    }
  }
}

HWY_NOINLINE inline void cap_scores(float* scores, const Visibility& seen, int64_t tile,
                                    float cap) {
  const Floats inverse = splat(1 / cap);
  for (int64_t q = 0; q < kQueries; q += kLanes) {
    const Range keys = seen.keys_for_lanes(q, tile);
    for (int64_t i = keys.begin * kQueries + q; i < keys.end * kQueries; i += kQueries) {
      store(tanh(load(scores + i) * inverse) * splat(cap), scores + i);
    }
  }
}

inline void multiply_tiles(const float* a, const float* b, Range keys, float* product) {
  for (int64_t i = keys.begin * kQueries; i < keys.end * kQueries; i += kLanes) {
    store(load(a + i) * load(b + i), product + i);
  }
}

/// Dropout's factor for each element of a tile.
HWY_NOINLINE inline void dropout_factors(const AttentionProblem& p, int64_t batch, int64_t head,
                                         int64_t first_query, int64_t tile, float* factors) {
  const uint64_t head_key = mix(mix(p.draw.key, p.draw.first_sample + batch), head);
  uint32_t low[kQueries], high[kQueries];
  for (int64_t q = 0; q < kQueries; ++q) {
    const uint64_t row = mix(head_key, first_query + q);
    low[q] = static_cast<uint32_t>(row);
    high[q] = static_cast<uint32_t>(row >> 32);
  }
  const Floats kept = splat(1 / (1 - p.dropout));
  for (int64_t q = 0; q < kQueries; q += kLanes) {
    for (int64_t block = 0; block < 16; ++block) {
      Words words[4] = {hn::Set(kWords, static_cast<uint32_t>(tile / 4 + block)), hn::Zero(kWords),
                        hn::Zero(kWords), hn::Zero(kWords)};
      philox_lanes(hn::LoadU(kWords, low + q), hn::LoadU(kWords, high + q), words);
#pragma GCC unroll 4
      for (int w = 0; w < 4; ++w) {
        store(hn::IfThenZeroElse(to_unit_interval(words[w]) < splat(p.dropout), kept),
              factors + (16 * w + block) * kQueries + q);
      }
    }
  }
}

}  // namespace lockstep::kernels::HWY_NAMESPACE::attention
HWY_AFTER_NAMESPACE();

#endif
