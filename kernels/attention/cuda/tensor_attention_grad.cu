// Two kernels compute the scores again: one owns queries, and one owns keys. That is seven products
// where five would do, but nothing is added across blocks.
#include "kernels/attention/cuda/attention_bands.cuh"
#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/workspace.hpp"

namespace lockstep::cuda {
namespace {

/// What the first kernel leaves the second about a band of queries.
struct alignas(16) Notes {
  float shifts[kSquare];  // probability = 2^(score - shift); infinite past the last query
  float deltas[kSquare];  // output · grad_output
  int first_keys[kSquare];
};

struct BandGradients {
  BandProblem p;
  Heads16 grad_output;
  Notes* notes;  // [batch, heads, bands]
};

template <class F>
__device__ float dot_product(const Head& a, const Head& b, int row) {
  const DType dtype = std::is_same_v<typename F::Half, __half> ? DType::float16 : DType::bfloat16;
  const Floats format(nullptr, dtype);
  float sum = 0;
#pragma unroll
  for (int first = 0; first < F::kWide * kSquare; first += 4 * kInWord) {
    const int column = first + lane() % 4 * kInWord;
    const uint4 x = a.has(row, column) ? *a.word(row, column) : uint4{};
    const uint4 y = a.has(row, column) ? *b.word(row, column) : uint4{};
    const Pack xs = format.unpack({{x.x, x.y, x.z, x.w}});
    const Pack ys = format.unpack({{y.x, y.y, y.z, y.w}});
#pragma unroll
    for (int j = 0; j < kPack; ++j) sum = fmaf(xs[j], ys[j], sum);
  }
  return sum;
}

template <class F>
struct QueryShared {
  typename F::Band queries;
  typename F::Band grad_outputs;
  typename QueryBand<F>::Stage stages[2];
};

template <class F>
__global__ void __launch_bounds__(F::kThreads, F::kBlocks)
    query_grad_in_bands(BandGradients g, Heads16 output, const float* log_sum_exp,
                        Heads16 grad_query) {
  const BandProblem& p = g.p;
  static_assert(F::kCrews == 1);
  QueryShared<F>& shared = *dynamic_shared<QueryShared<F>>();
  const QueryBand<F> own(p);
  typename F::Band& queries = shared.queries;
  typename F::Band& grad_outputs = shared.grad_outputs;
  own.head_of(p.query).template fetch<kCrew>(queries, own.band);
  own.head_of(g.grad_output).template fetch<kCrew>(grad_outputs, own.band);

  float shifts[2];
  float deltas[2];
  const auto take_notes = [&] {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = own.row(half);
      shifts[half] = row < p.queries() ? log_sum_exp[own.head_number() * p.queries() + row] * kLog2E
                                       : INFINITY;
      deltas[half] = dot_product<F>(own.head_of(output), own.head_of(g.grad_output), row);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      deltas[half] = across_sums_row(deltas[half], Plus());
      if (lane() % 4 != 0) continue;
      Notes& notes = g.notes[own.head_number() * bands_in(p.queries()) + own.band];
      notes.shifts[Sums::row(half)] = shifts[half];
      notes.deltas[Sums::row(half)] = deltas[half];
      notes.first_keys[Sums::row(half)] = own.first_keys[half];
    }
  };

  Sums sums[F::kWide] = {};
  own.walk_keys(shared.stages, take_notes, [&](auto& stage, int key_band) {
    const uint32_t spared = F::kDrops ? own.spared(key_band) : ~0U;
    Sums scores;
    Sums grads;
    start_dot_products<F>(scores, queries, stage.keys);
    start_dot_products<F>(grads, grad_outputs, stage.values);
    await_products<1>(scores);
    for_each_sum(
        [&](int i) { scores[i] = quick_exp2(fmaf(scores[i], p.scale2, -shifts[Sums::half(i)])); });
    own.hide_unseen(scores, key_band, 0);
    await_products<0>(grads);
    for_each_sum([&](int i) {
      const float delta = deltas[Sums::half(i)];
      scores[i] *= F::kDrops ? fmaf(grads[i], (spared >> i & 1) != 0 ? p.kept : 0, -delta)
                             : grads[i] - delta;
    });
    Rounded weights = rounded<typename F::Half>(scores);
    start_weighted_rows<F>(sums, weights, stage.keys);
    await_products<0>(sums, weights);
  });
  own.head_of(grad_query)
      .template store<typename F::Half>(sums, {p.scale, p.scale}, own.band, queries);
}

template <class F>
struct KeyShared {
  struct Stage {
    typename F::Band queries;
    typename F::Band grad_outputs;
  };
  typename F::Band keys;
  typename F::Band values;
  Stage stages[2];
  Notes notes[2];
  /// Bit 8 w + r of [query][half] says whether dropout spares the key 16 w + 8 half + r.
  uint32_t spared[2][kSquare][2];
};

// The threads that share a random block here lie in different warps, so a crew draws each block
// once and passes the bits through shared memory.
__device__ __forceinline__ void draw_spared(const BandProblem& p, int sample, int head,
                                            int query_band, int key_band,
                                            uint32_t (&spared)[kSquare][2]) {
  const int query = static_cast<int>(threadIdx.x % kCrew / 2);
  const int half = static_cast<int>(threadIdx.x % 2);
  const uint64_t row = p.random_row(sample, head, query_band * kSquare + query);
  uint32_t bits = 0;
#pragma unroll
  for (int r = 0; r < 8; ++r) {
    const RandomWords words =
        random_block(row, static_cast<uint32_t>(key_band * 16 + 8 * half + r));
#pragma unroll
    for (int w = 0; w < 4; ++w) bits |= words.word[w] >= p.drop_below ? 1U << (8 * w + r) : 0;
  }
  spared[query][half] = bits;
}

// One past the last band of queries whose documents reach back to a key before `end_key`.
__device__ int end_of_readers(const BandProblem& p, int sample, int first_band, int end_key) {
  if (p.starts == nullptr) return bands_in(p.queries());
  int after = p.queries();  // rows
#pragma unroll 8
  for (int row = first_band * kSquare + lane(); row < p.queries(); row += kWarp) {
    if (p.first_key(sample, row) < end_key) after = p.queries() - 1 - row;
  }
  return bands_in(p.queries() - warp_reduce(after, Least()));
}

// Here the rows of the scores are keys, and their columns are queries.
template <class F>
__global__ void __launch_bounds__(F::kThreads, F::kBlocks)
    key_grad_in_bands(BandGradients g, Heads16 grad_key, Heads16 grad_value) {
  using Half = typename F::Half;
  const BandProblem& p = g.p;
  static_assert(F::kCrews == 1);
  KeyShared<F>& shared = *dynamic_shared<KeyShared<F>>();
  const Spot spot = Spot::of_block<F>(p.key, false);
  const int band = spot.first_band;
  typename F::Band& keys = shared.keys;
  typename F::Band& values = shared.values;
  p.key.at(spot.sample, spot.head).fetch<kCrew>(keys, band);
  p.value.at(spot.sample, spot.head).fetch<kCrew>(values, band);

  const int begin = band * kSquare > p.reach ? (band * kSquare - p.reach) / kSquare : 0;
  const int end = end_of_readers(p, spot.sample, begin, (band + 1) * kSquare);
  Sums key_sums[F::kWide] = {};
  Sums value_sums[F::kWide] = {};

  for (int head = spot.head * p.group; head < (spot.head + 1) * p.group; ++head) {
    const Head queries = p.query.at(spot.sample, head);
    const Head grad_outputs = g.grad_output.at(spot.sample, head);
    const Notes* all_notes =
        g.notes + (int64_t{spot.sample} * p.query.count + head) * bands_in(p.queries());
    const auto fetch = [&](auto& stage, int step) {
      queries.fetch<F::kThreads>(stage.queries, step);
      grad_outputs.fetch<F::kThreads>(stage.grad_outputs, step);
      if (threadIdx.x < sizeof(Notes) / sizeof(uint4)) {
        start_copy(reinterpret_cast<uint4*>(&shared.notes[step & 1]) + threadIdx.x,
                   reinterpret_cast<const uint4*>(all_notes + step) + threadIdx.x, true);
      }
      if (F::kDrops) {
        draw_spared(p, spot.sample, head, step, band, shared.spared[step & 1]);
      }
    };
    walk(
        shared.stages, begin, end, fetch, [] {},
        [&](auto& stage, int step) {
          const Notes& notes = shared.notes[step & 1];
          const auto is_spared = [&](int i) {
            const int bit = Sums::row(0) / 16 * 8 + lane() / 4;
            return !F::kDrops ||
                   (shared.spared[step & 1][Sums::column(i)][Sums::half(i)] >> bit & 1) != 0;
          };
          Sums scores;
          Sums grads;
          start_dot_products<F>(scores, keys, stage.queries);
          start_dot_products<F>(grads, values, stage.grad_outputs);
          await_products<1>(scores);
          for_each_sum([&](int i) {
            scores[i] = quick_exp2(fmaf(scores[i], p.scale2, -notes.shifts[Sums::column(i)]));
          });
          const int own_keys[2] = {band * kSquare + Sums::row(0), band * kSquare + Sums::row(1)};
          const int last_seen = step * kSquare + p.reach;  // by the first of these queries
          if ((band + 1) * kSquare - 1 > last_seen) {
            keep_columns(scores, {own_keys[0] - last_seen, own_keys[1] - last_seen},
                         {kSquare, kSquare}, 0);
          }
          if (p.starts != nullptr) {
            for_each_sum([&](int i) {
              if (own_keys[Sums::half(i)] < notes.first_keys[Sums::column(i)]) scores[i] = 0;
            });
          }
          await_products<0>(grads);
          for_each_sum([&](int i) {
            const float delta = notes.deltas[Sums::column(i)];
            const bool spared = is_spared(i);
            grads[i] = scores[i] *
                       (F::kDrops ? fmaf(grads[i], spared ? p.kept : 0, -delta) : grads[i] - delta);
            if (!spared) scores[i] = 0;
          });
          Rounded weights = rounded<Half>(scores);
          start_weighted_rows<F>(value_sums, weights, stage.grad_outputs);
          Rounded score_grads = rounded<Half>(grads);
          start_weighted_rows<F>(key_sums, score_grads, stage.queries);
          await_products<0>(value_sums, key_sums, weights, score_grads);
        });
  }
  grad_key.at(spot.sample, spot.head).store<Half>(key_sums, {p.scale, p.scale}, band, keys);
  grad_value.at(spot.sample, spot.head).store<Half>(value_sums, {p.kept, p.kept}, band, values);
}

}  // namespace

void tensor_attention_grad(const kernels::AttentionGrad& k, Stream& stream) {
  const Shape& shape = k.output.shape;
  const View notes =
      workspace({shape[0], shape[1], divide_up(shape[2], kSquare), sizeof(Notes)}, DType::uint8);
  const BandGradients g{k.problem, k.grad_output, notes.data<Notes>()};
  with_form_of(k.problem, [&]<class Half, int kWide, bool kDrops> {
    // As measured on Hopper.
    using ForQueries = Form<Half, kWide, kDrops, 1, kWide == 2 ? 2 : kDrops ? 3 : 4>;
    using ForKeys = Form<Half, kWide, kDrops, 1, kWide == 2 ? 2 : 3>;
    run(query_grad_in_bands<ForQueries>,
        grid_over_bands<ForQueries, QueryShared<ForQueries>>(k.grad_query), stream, g, k.output,
        k.log_sum_exp.data<float>(), k.grad_query);
    run(key_grad_in_bands<ForKeys>, grid_over_bands<ForKeys, KeyShared<ForKeys>>(k.grad_key),
        stream, g, k.grad_key, k.grad_value);
  });
}

}  // namespace lockstep::cuda
