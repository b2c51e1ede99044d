// What the passes of attention on tensor cores share. A band is 64 rows of one head. Each crew owns
// a band of one sequence, and its block walks the bands of the other in order, so no sum needs an
// atomic.
#pragma once

#include <cmath>

#include "kernels/attention/cuda/tensor_attention.hpp"
#include "kernels/cuda/matrix16.cuh"
#include "kernels/cuda/warp.cuh"

namespace lockstep::cuda {

/// What a kernel is compiled for. The last two change no bit.
template <class HalfType, int kWideSquares, bool kWithDropout, int kCrewsInBlock, int kBlocksAtOnce>
struct Form {
  using Half = HalfType;
  static constexpr int kWide = kWideSquares;
  static constexpr bool kDrops = kWithDropout;
  static constexpr int kCrews = kCrewsInBlock;
  // On a multiprocessor, which limits the registers. Before Hopper, operands need some too.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  static constexpr int kBlocks = kBlocksAtOnce;
#else
  static constexpr int kBlocks = kBlocksAtOnce - 1;
#endif
  static constexpr int kThreads = kCrews * kCrew;
  using Band = Square[kWide];
};

/// Calls body.template operator()<Half, kWide, kDrops>() for the problem.
template <class Body>
void with_form_of(const kernels::AttentionProblem& p, const Body& body) {
  const auto with_type = [&]<class Half>(Half) {
    const bool is_wide = p.query.shape[3] > kSquare;
    if (p.dropout > 0) {
      return is_wide ? body.template operator()<Half, 2, true>()
                     : body.template operator()<Half, 1, true>();
    }
    return is_wide ? body.template operator()<Half, 2, false>()
                   : body.template operator()<Half, 1, false>();
  };
  p.query.dtype == DType::float16 ? with_type(__half()) : with_type(__nv_bfloat16());
}

constexpr int bands_in(int rows) { return (rows + kSquare - 1) / kSquare; }

using Head = Matrix16;

struct Heads16 {
  Head first;
  int64_t strides[2];
  int count;

  Heads16(const View& view)
      : first(Matrix16::of(view)),
        strides{view.strides[0], view.strides[1]},
        count(static_cast<int>(view.shape[1])) {}

  __device__ Head at(int sample, int head) const {
    return {first.values + sample * strides[0] + head * strides[1], first.stride, first.rows,
            first.width};
  }
};

/// Where a block works. Those of one head are neighbours, so that they share the cache.
struct Spot {
  int sample;
  int head;
  int first_band;

  /// Long walks should start first, and under a causal mask the last queries have those.
  template <class F>
  __device__ static Spot of_block(const Heads16& owned, bool backwards) {
    const unsigned blocks = (bands_in(owned.first.rows) + F::kCrews - 1) / F::kCrews;
    const unsigned head = blockIdx.x / blocks;
    const unsigned block = backwards ? blocks - 1 - blockIdx.x % blocks : blockIdx.x % blocks;
    return {static_cast<int>(head / owned.count), static_cast<int>(head % owned.count),
            static_cast<int>(block * F::kCrews)};
  }
};

template <class F, class Shared>
Grid grid_over_bands(const View& owned) {
  const int64_t blocks = divide_up(owned.shape[2], F::kCrews * kSquare);
  return {static_cast<unsigned>(owned.shape[0] * owned.shape[1] * blocks), F::kThreads,
          sizeof(Shared)};
}

struct BandProblem {
  Heads16 query;
  Heads16 key;
  Heads16 value;
  int group;  // of query heads that read one head of keys
  float scale;
  float scale2;  // for powers of 2
  int reach;     // query i sees the keys up to i + reach
  const int32_t* starts;
  uint32_t drop_below;
  float kept;  // what dropout multiplies the others by
  RandomDraw draw;

  BandProblem(const kernels::AttentionProblem& p)
      : query(p.query),
        key(p.key),
        value(p.value),
        group(query.count / key.count),
        scale(p.scale),
        scale2(p.scale * kLog2E),
        reach(
            static_cast<int>(p.causal ? std::min(p.query_offset, p.key.shape[2]) : p.key.shape[2])),
        starts(p.document_starts.data<int32_t>()),
        drop_below(static_cast<uint32_t>(std::ceil(p.dropout * 0x1p24F)) << 8),
        kept(1 / (1 - p.dropout)),
        draw(p.draw) {}

  __device__ int queries() const { return query.first.rows; }
  __device__ int keys() const { return key.first.rows; }
  __device__ int first_key(int sample, int row) const {
    return starts != nullptr && row < queries() ? starts[int64_t{sample} * queries() + row] : 0;
  }
  __device__ int last_key(int row) const { return row + reach < keys() ? row + reach : keys() - 1; }
  __device__ uint64_t random_row(int sample, int head, int row) const {
    return mix(mix(mix(draw.key, draw.first_sample + sample), head), row);
  }

  /// The first band of keys that any of these bands of queries sees. A whole warp asks.
  __device__ int first_band_seen(int sample, int band, int bands) const {
    if (starts == nullptr) return 0;
    int first = keys() - 1;
    for (int row = band * kSquare + lane(); row < (band + bands) * kSquare && row < queries();
         row += kWarp) {
      first = Least()(first, first_key(sample, row));
    }
    first = warp_reduce(first, Least());
    return first > 0 ? first / kSquare : 0;
  }
};

/// Calls work(stage, step) for each step, while fetch(stage, step) brings the next one's operands.
/// start() runs once, while the first are on their way.
template <class Stage, class Fetch, class Start, class Work>
__device__ __forceinline__ void walk(Stage (&stages)[2], int begin, int end, Fetch fetch,
                                     Start start, Work work) {
  const auto arrive = [] {
    await_copies();
    show_to_tensor_cores();
    __syncthreads();
  };
  begin = uniform(begin);
  end = uniform(end);
  if (begin < end) fetch(stages[begin & 1], begin);
  start();
  arrive();
  for (int step = begin; step < end; ++step) {
    if (step + 1 < end) fetch(stages[(step + 1) & 1], step + 1);
    work(stages[step & 1], step);
    arrive();
  }
}

/// Starts sums = a · bᵀ, as a group of its own.
template <class F>
__device__ __forceinline__ void start_dot_products(Sums& sums, typename F::Band& a,
                                                   typename F::Band& b) {
  begin_products(sums);
#pragma unroll
  for (int part = 0; part < F::kWide; ++part) {
    multiply_by_transposed<typename F::Half>(sums, a[part], b[part], part > 0);
  }
  end_products();
}

/// Starts sums += weights · rows, as a group of its own.
template <class F>
__device__ __forceinline__ void start_weighted_rows(Sums (&sums)[F::kWide], Rounded& weights,
                                                    typename F::Band& rows) {
  begin_products(sums, weights);
#pragma unroll
  for (int part = 0; part < F::kWide; ++part) {
    add_product<typename F::Half>(sums[part], weights, rows[part]);
  }
  end_products();
}

/// A crew's band of queries, and its walk along the keys.
template <class F>
struct QueryBand {
  struct Stage {
    typename F::Band keys;
    typename F::Band values;
  };

  const BandProblem& p;
  Spot spot;
  int band;
  int first_keys[2];  // of the thread's rows
  int last_keys[2];
  uint64_t random_rows[2];

  __device__ explicit QueryBand(const BandProblem& problem)
      : p(problem), spot(Spot::of_block<F>(p.query, true)), band(spot.first_band + crew()) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      first_keys[half] = p.first_key(spot.sample, row(half));
      last_keys[half] = p.last_key(row(half));
      random_rows[half] = F::kDrops ? p.random_row(spot.sample, spot.head, row(half)) : 0;
    }
  }

  __device__ int row(int half) const { return band * kSquare + Sums::row(half); }
  __device__ Head head_of(const Heads16& heads) const { return heads.at(spot.sample, spot.head); }
  __device__ int64_t head_number() const {
    return int64_t{spot.sample} * p.query.count + spot.head;
  }

  /// Calls work(stage, band of keys) for those that the crew sees.
  template <class Start, class Work>
  __device__ __forceinline__ void walk_keys(Stage (&stages)[2], Start start, Work work) const {
    const auto end_for = [&](int last_band) {
      const int end_row = Least()((last_band + 1) * kSquare, p.queries());
      return p.last_key(end_row - 1) / kSquare + 1;
    };
    const int own_end = uniform(band * kSquare < p.queries() ? end_for(band) : 0);
    const Head keys = p.key.at(spot.sample, spot.head / p.group);
    const Head values = p.value.at(spot.sample, spot.head / p.group);
    const int begin = p.first_band_seen(spot.sample, spot.first_band, F::kCrews);
    walk(
        stages, begin, end_for(spot.first_band + F::kCrews - 1),
        [&](Stage& stage, int step) {
          keys.fetch<F::kThreads>(stage.keys, step);
          values.fetch<F::kThreads>(stage.values, step);
        },
        start,
        [&](Stage& stage, int step) {
          if (step < own_end) work(stage, step);
        });
  }

  __device__ __forceinline__ void hide_unseen(Sums& scores, int key_band, float hidden) const {
    const int first = key_band * kSquare;
    const bool hides =
        first < first_keys[0] || first < first_keys[1] || first + kSquare - 1 > last_keys[0];
    if (__ballot_sync(kAllLanes, hides) == 0) return;
    keep_columns(scores, {first_keys[0] - first, first_keys[1] - first},
                 {last_keys[0] + 1 - first, last_keys[1] + 1 - first}, hidden);
  }

  /// Bit i says whether dropout spares value i of the thread. It uses all of each random block.
  __device__ __forceinline__ uint32_t spared(int key_band) const {
    const uint64_t rows[2] = {opaque(random_rows[0]), opaque(random_rows[1])};
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const RandomWords words =
          random_block(rows[Sums::half(i)], static_cast<uint32_t>(key_band * 16 + Sums::column(i)));
#pragma unroll
      for (int w = 0; w < 4; ++w) bits |= words.word[w] >= p.drop_below ? 1U << (8 * w + i) : 0;
    }
    return bits;
  }
};

}  // namespace lockstep::cuda
