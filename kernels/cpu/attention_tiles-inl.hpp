// The pieces of tiled attention. A tile of scores is kept as [keys, queries], with the queries in
// the lanes: a softmax then needs no sum across lanes, and of all operands only the queries (and
// the output's gradient) need transposing.
#if defined(LOCKSTEP_ATTENTION_TILES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_ATTENTION_TILES_INL
#undef LOCKSTEP_ATTENTION_TILES_INL
#else
#define LOCKSTEP_ATTENTION_TILES_INL
#endif

#include "kernels/attention.hpp"
#include "kernels/cpu/prefetch_queue.hpp"
#include "kernels/cpu/random-inl.hpp"
#include "kernels/cpu/rows.hpp"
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

/// Rows of one head of a [batch, heads, time, width] view.
struct HeadRows {
  const View& view;
  int64_t first;

  HeadRows(const View& view, int64_t batch, int64_t head, int64_t row)
      : view(view),
        first(batch * view.strides[0] + head * view.strides[1] + row * view.strides[2]) {}
  int64_t offset(int64_t row) const { return first + row * view.strides[2]; }

  void expect(int64_t rows, PrefetchQueue& queue) const {
    const int64_t size = element_size(view.dtype);
    queue.add(element_address(view, first), rows, view.shape[3] * size, view.strides[2] * size);
  }
};

/// to[all_rows, padded] = factor × the first `rows` rows, and zeros around them.
inline void pack(const HeadRows& from, int64_t rows, float factor, float* to, int64_t all_rows,
                 int64_t padded) {
  const int64_t width = from.view.shape[3];
  const int64_t stride = from.view.strides[2];
  if (from.view.dtype == DType::float32 && width == padded) {
    const float* values = from.view.data<float>() + from.first;
    for (int64_t row = 0; row < rows; ++row, values += stride, to += padded) {
      for (int64_t i = 0; i < padded; i += kColumns) {
        store(load(values + i) * splat(factor), to + i);
        store(load(values + i + kLanes) * splat(factor), to + i + kLanes);
      }
    }
  } else {
    for (int64_t row = 0; row < rows; ++row, to += padded) {
      const float* values = read_row(from.view, from.offset(row), width, to);
      for (int64_t i = 0; i < padded; i += kLanes) {
        const int64_t lanes = std::min(kLanes, width - i);
        store(lanes > 0 ? load(values + i, lanes) * splat(factor) : splat(0), to + i);
      }
    }
  }
  std::fill_n(to, (all_rows - rows) * padded, 0.0F);
}

/// to[padded, kQueries] = from[kQueries, padded]ᵀ
inline void transpose(const float* from, int64_t padded, float* to) {
  for (int64_t row = 0; row < kQueries; row += kLanes) {
    for (int64_t column = 0; column < padded; column += kLanes) {
      Floats square[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) square[i] = load(from + (row + i) * padded + column);
#if HWY_TARGET != HWY_SCALAR
        // Each round moves one bit of an element's column number into its row number.
#pragma GCC unroll 4
      for (int round = 0; (1 << round) < kLanes; ++round) {
        Floats next[kLanes];
#pragma GCC unroll 8
        for (int i = 0; i < kLanes / 2; ++i) {
          next[i] = hn::ConcatEven(kFloats, square[2 * i + 1], square[2 * i]);
          next[kLanes / 2 + i] = hn::ConcatOdd(kFloats, square[2 * i + 1], square[2 * i]);
        }
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) square[i] = next[i];
      }
#endif
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) store(square[i], to + (column + i) * kQueries + row);
    }
  }
}

/// c[r, :] = start(r, c's address) + Σ a[r × a_row + k × a_step] × b[k, :] over k in `depth`, for
/// kRows × kColumns elements. Rows of `b` and `c` are `stride` apart.
template <class Start>
HWY_INLINE void multiply(const float* a, int64_t a_row, int64_t a_step, const float* b, float* c,
                         int64_t stride, Range depth, const Start& start) {
  Floats left[kRows], right[kRows];
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    left[r] = start(r, c + r * stride);
    right[r] = start(r, c + r * stride + kLanes);
  }
  for (int64_t k = depth.begin; k < depth.end; ++k) {
    const Floats b_left = load(b + k * stride);
    const Floats b_right = load(b + k * stride + kLanes);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const Floats factor = splat(a[r * a_row + k * a_step]);
      left[r] = hn::MulAdd(factor, b_left, left[r]);
      right[r] = hn::MulAdd(factor, b_right, right[r]);
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    store(left[r], c + r * stride);
    store(right[r], c + r * stride + kLanes);
  }
}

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
        const Mask hidden = hn::RebindMask(kFloats, hn::Or(position<first, position> last));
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

/// scores[keys, kQueries] = rows[keys, :width] · transposed[:width, kQueries]
HWY_NOINLINE inline void dot_products(const float* rows, Range keys, const float* transposed,
                                      int64_t width, int64_t padded, float* scores,
                                      PrefetchQueue& soon) {
  for (int64_t key = keys.begin; key < keys.end; key += kRows) {
    for (int64_t q = 0; q < kQueries; q += kColumns) {
      soon.fetch_some();
      multiply(rows + key * padded, padded, 1, transposed + q, scores + key * kQueries + q,
               kQueries, {0, width}, [](int, const float*) LOCKSTEP_INLINE { return splat(0); });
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
