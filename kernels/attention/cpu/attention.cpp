#include "kernels/attention/attention.hpp"

#include <cfloat>

#include "kernels/attention/cpu/score_scale.hpp"
#include "kernels/simd/targets.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/attention/cpu/attention_pairs-inl.hpp"
#include "kernels/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace {

using namespace attention;

/// The softmax of kQueries queries over the keys so far.
struct RunningSoftmax {
  float max[kQueries];
  float sum[kQueries];
  float keep[kQueries];  // what the last tile did to the weight of the earlier ones

  void reset() {
    std::fill_n(max, kQueries, -FLT_MAX);  // finite, so that a hidden tile gives no inf - inf
    std::fill_n(sum, kQueries, 0.0F);
  }

  /// Turns scores into weights, which are yet to be divided by `sum`.
  void add(float* scores, const Visibility& seen, int64_t tile) {
    for (int64_t q = 0; q < kQueries; q += kLanes) {
      const Range keys = seen.keys_for_lanes(q, tile);
      const auto at = [&](int64_t key) { return scores + key * kQueries + q; };
      Floats top = load(max + q);
      for (int64_t key = keys.begin; key < keys.end; key += 4) {
        top = hn::Max(top, hn::Max(hn::Max(load(at(key)), load(at(key + 1))),
                                   hn::Max(load(at(key + 2)), load(at(key + 3)))));
      }
      Floats total = splat(0);
      for (int64_t key = keys.begin; key < keys.end; ++key) {
        const Floats weight = exp_bounded(load(at(key)) - top);
        store(weight, at(key));
        total = total + weight;
      }
      const Floats factor = exp_bounded(load(max + q) - top);
      store(factor, keep + q);
      store(hn::MulAdd(load(sum + q), factor, total), sum + q);
      store(top, max + q);
    }
  }
};

/// Divides up to kQueries rows of `sums` by the softmax's sums, and stores them.
void finish_queries(const Attention& k, const Sizes& n, int64_t batch, int64_t head, int64_t first,
                    const RunningSoftmax& softmax, float* sums) {
  const int64_t count = std::min(kQueries, n.queries - first);
  float* log_sum_exp = k.log_sum_exp.data<float>() + (batch * n.heads + head) * n.queries + first;
  float inverses[kQueries];
  for_each_vector(count, [&](int64_t q, int64_t lanes) LOCKSTEP_INLINE {
    store(load(softmax.max + q) + log(load(softmax.sum + q)), log_sum_exp + q, lanes);
    store(splat(1) / load(softmax.sum + q), inverses + q);
  });
  const HeadRows output(k.output, batch, head, first);
  for (int64_t q = 0; q < count; ++q, sums += n.padded) {
    float* row = row_to_write(k.output, output.offset(q), sums);
    for_each_vector(n.width, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
      store(scale_sum(load(sums + i), splat(inverses[q])), row + i, lanes);
    });
    write_row(k.output, output.offset(q), n.width, row);
  }
}

void attend_block(const Attention& k, const Sizes& n, const Task& task, PrefetchQueue& soon) {
  const auto [batch, head, first] = task;
  const AttentionProblem& p = k.problem;
  const int64_t strips = (std::min(kBlock, n.queries - first) + kQueries - 1) / kQueries;
  const int64_t strip_size = kQueries * n.padded;
  const int64_t block_keys = round_up(std::min(kBlock, n.keys), kRows);
  Workspace space(2 * strips * kQueries + 2 * block_keys, n.padded, 2);
  float* transposed = space.rows(strips * kQueries);
  float* sums = space.rows(strips * kQueries);
  float* keys = space.rows(block_keys);
  float* values = space.rows(block_keys);
  float* scores = space.tile();
  float* factors = space.tile();
  Visibility seen[kBlock / kQueries];
  RunningSoftmax softmax[kBlock / kQueries];
  const ScoreScale scale(p.scale, p.query.dtype);
  const DotProducts dots(n, p.query.dtype, 1, strips);
  DotOperand queries[kBlock / kQueries];

  for (int64_t s = 0; s < strips; ++s) {
    const int64_t query = first + s * kQueries;
    pack({p.query, batch, head, query}, std::min(kQueries, n.queries - query), scale.of_queries,
         sums, kQueries, n.padded);
    transpose(sums, n.padded, transposed + s * strip_size);
    queries[s] = dots.strip(s, transposed + s * strip_size);
    seen[s] = Visibility(p, batch, query);
    softmax[s].reset();
  }
  std::fill_n(sums, strips * strip_size, 0.0F);

  for (int64_t block = 0; block < n.keys; block += kBlock) {
    DotOperand packed;
    for (int64_t s = 0; s < strips; ++s) {
      for (int64_t tile = block; tile < std::min(block + kBlock, n.keys); tile += kKeys) {
        const Range range = seen[s].keys(tile);
        if (range.empty()) continue;
        if (packed.floats == nullptr) {
          const int64_t kv_head = head / n.group();
          const int64_t count = pack_block(p, n, batch, kv_head, block, keys, values);
          packed = dots.block(0, {p.key, batch, kv_head, block}, count, keys);
        }
        const int64_t offset = (tile - block) * n.padded;
        dots(packed, queries[s], scale.of_products, seen[s], tile, scores, soon);
        if (p.softcap > 0) cap_scores(scores, seen[s], tile, p.softcap);
        seen[s].hide(scores, tile);
        softmax[s].add(scores, seen[s], tile);
        if (p.dropout > 0) {
          dropout_factors(p, batch, head, first + s * kQueries, tile, factors);
          multiply_tiles(scores, factors, range, scores);
        }
        add_over_keys(scores, seen[s], tile, values + offset, n.padded, softmax[s].keep,
                      sums + s * strip_size, soon);
      }
    }
  }
  for (int64_t s = 0; s < strips; ++s) {
    finish_queries(k, n, batch, head, first + s * kQueries, softmax[s], sums + s * strip_size);
  }
}

void attend(const Attention& k) {
  const Sizes n(k.problem);
  const int64_t blocks = (n.queries + kBlock - 1) / kBlock;
  const auto task_at = [&](int64_t index) {
    // Late queries cost more under a causal mask, so take early and late blocks in turn.
    const int64_t turn = index % blocks;
    const int64_t block = turn % 2 == 0 ? turn / 2 : blocks - 1 - turn / 2;
    return Task{index / blocks / n.heads, index / blocks % n.heads, block * kBlock};
  };
  const auto expect_queries = [&](const View& view, const Task& task, PrefetchQueue& soon) {
    HeadRows(view, task.batch, task.head, task.first)
        .expect(std::min(kBlock, n.queries - task.first), soon);
  };
  parallel_for(k.output.shape[0] * n.heads * blocks, 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const Task task = task_at(index);
      PrefetchQueue soon;
      expect_queries(k.output, task, soon);
      if (index + 1 < end) {
        const Task next = task_at(index + 1);
        expect_queries(k.problem.query, next, soon);
        expect_keys(k.problem, {next.batch, next.head / n.group(), 0}, soon);
      }
      attend_block(k, n, task, soon);
    }
  });
}

}  // namespace
}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
LOCKSTEP_REGISTER_SIMD(Attention, attend);
}  // namespace lockstep::kernels
#endif
