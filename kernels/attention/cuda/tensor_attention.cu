#include <cfloat>

#include "kernels/attention/cuda/attention_bands.cuh"
#include "kernels/attention/cuda/tiled_attention.hpp"

namespace lockstep::cuda {
namespace {

template <class F>
struct Shared {
  typename F::Band queries[F::kCrews];
  typename QueryBand<F>::Stage stages[2];
};

// The running softmax of a thread's two rows: weights are 2^(score - shift).
struct Softmax {
  float shifts[2] = {-FLT_MAX, -FLT_MAX};
  float totals[2] = {};  // of this thread's columns

  // A shift may lag behind the largest score, so that most steps rescale nothing.
  template <int kWide>
  __device__ __forceinline__ void follow(Sums& scores, float scale, Sums (&sums)[kWide]) {
    constexpr float kLag = 8;
    float tops[2] = {-INFINITY, -INFINITY};
    for_each_sum([&](int i) { tops[Sums::half(i)] = fmaxf(tops[Sums::half(i)], scores[i]); });
    const auto is_behind = [&](int half) { return tops[half] * scale > shifts[half] + kLag; };
    if (__ballot_sync(kAllLanes, is_behind(0) || is_behind(1)) == 0) return;
    float shrinks[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      tops[half] = across_sums_row(tops[half], Larger());
      const float shift = is_behind(half) ? tops[half] * scale : shifts[half];
      shrinks[half] = quick_exp2(shifts[half] - shift);
      shifts[half] = shift;
      totals[half] *= shrinks[half];
    }
#pragma unroll
    for (Sums& part : sums) for_each_sum([&](int i) { part[i] *= shrinks[Sums::half(i)]; });
  }

  __device__ __forceinline__ void weigh(Sums& scores, float scale) {
    for_each_sum([&](int i) {
      scores[i] = quick_exp2(fmaf(scores[i], scale, -shifts[Sums::half(i)]));
      totals[Sums::half(i)] += scores[i];
    });
  }
};

template <class F>
__global__ void __launch_bounds__(F::kThreads, F::kBlocks)
    attend_in_bands(BandProblem p, Heads16 output, float* log_sum_exp, Fault bad_start) {
  Shared<F>& shared = *dynamic_shared<Shared<F>>();
  const QueryBand<F> own(p);
  typename F::Band& queries = shared.queries[crew()];
  own.head_of(p.query).template fetch<kCrew>(queries, own.band);
  Sums sums[F::kWide] = {};
  Softmax softmax;
  own.walk_keys(
      shared.stages, [] {},
      [&](auto& stage, int key_band) {
        Sums scores;
        start_dot_products<F>(scores, queries, stage.keys);
        const uint32_t spared = F::kDrops ? own.spared(key_band) : ~0U;
        await_products<0>(scores);
        own.hide_unseen(scores, key_band, -INFINITY);
        softmax.follow(scores, p.scale2, sums);
        softmax.weigh(scores, p.scale2);
        for_each_sum([&](int i) { scores[i] = (spared >> i & 1) != 0 ? scores[i] : 0; });
        Rounded weights = rounded<typename F::Half>(scores);
        start_weighted_rows<F>(sums, weights, stage.values);
        await_products<0>(sums, weights);
      });

  float factors[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = across_sums_row(softmax.totals[half], Plus());
    factors[half] = p.kept / total;
    const int row = own.row(half);
    if (row >= p.queries() || lane() % 4 != 0) continue;
    log_sum_exp[own.head_number() * p.queries() + row] =
        (softmax.shifts[half] + log2f(total)) / kLog2E;
    const int first = own.first_keys[half];
    if (first < 0 || first > own.last_keys[half]) bad_start.raise(row, first, own.last_keys[half]);
  }
  own.head_of(output).template store<typename F::Half>(sums, factors, own.band, queries);
}

}  // namespace

void tensor_attention(const kernels::Attention& k, Stream& stream) {
  with_form_of(k.problem, [&]<class Half, int kWide, bool kDrops> {
    // As measured on Hopper.
    constexpr int kCrews = kWide == 2 && !kDrops ? 2 : 1;
    using F = Form<Half, kWide, kDrops, kCrews, kWide == 2 ? 2 : kDrops ? 3 : 4>;
    run(attend_in_bands<F>, grid_over_bands<F, Shared<F>>(k.output), stream, k.problem, k.output,
        k.log_sum_exp.data<float>(), {stream, kBadDocumentStart});
  });
}

}  // namespace lockstep::cuda
