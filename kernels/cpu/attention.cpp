#include "kernels/attention.hpp"

#include <cfloat>
#include <utility>

#include "kernels/cpu/targets.hpp"
#include "runtime/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/attention_tiles-inl.hpp"
#include "kernels/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace {

using namespace attention;

/// The queries, and the keys, that are packed at a time. It bounds the scratch memory.
constexpr int64_t kBlock = 256;

struct Sizes {
  int64_t heads, kv_heads, queries, keys, width, padded;

  explicit Sizes(const AttentionProblem& p)
      : heads(p.query.shape[1]),
        kv_heads(p.key.shape[1]),
        queries(p.query.shape[2]),
        keys(p.key.shape[2]),
        width(p.query.shape[3]),
        padded(round_up(width, kColumns)) {}
  int64_t group() const { return heads / kv_heads; }
};

/// A block of one head's queries or keys: a thread's unit of work.
struct Task {
  int64_t batch, head, first;
};

/// Hands out consecutive pieces of the thread's scratch memory.
class Workspace {
 public:
  Workspace(int64_t rows, int64_t padded, int64_t tiles)
      : padded_(padded),
        next_(reinterpret_cast<float*>(
            thread_scratch(0, (rows * padded + tiles * kTile) * sizeof(float)))) {}
  float* rows(int64_t count) { return std::exchange(next_, next_ + count * padded_); }
  float* tile() { return std::exchange(next_, next_ + kTile); }

 private:
  int64_t padded_;
  float* next_;
};

/// Packs a block of keys and values, and returns how many there are.
int64_t pack_block(const AttentionProblem& p, const Sizes& n, int64_t batch, int64_t kv_head,
                   int64_t first, float* keys, float* values) {
  const int64_t count = std::min(kBlock, n.keys - first);
  pack({p.key, batch, kv_head, first}, count, 1, keys, round_up(count, kRows), n.padded);
  pack({p.value, batch, kv_head, first}, count, 1, values, round_up(count, kRows), n.padded);
  return count;
}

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

void multiply_tiles(const float* a, const float* b, Range keys, float* product) {
  for (int64_t i = keys.begin * kQueries; i < keys.end * kQueries; i += kLanes) {
    store(load(a + i) * load(b + i), product + i);
  }
}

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
      store(load(sums + i) * splat(inverses[q]), row + i, lanes);
    });
    write_row(k.output, output.offset(q), n.width, row);
  }
}

void expect_keys(const AttentionProblem& p, const Task& keys, PrefetchQueue& soon) {
  const int64_t count = std::min(kBlock, p.key.shape[2] - keys.first);
  for (const View* view : {&p.key, &p.value})
    HeadRows(*view, keys.batch, keys.head, keys.first).expect(count, soon);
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

  for (int64_t s = 0; s < strips; ++s) {
    const int64_t query = first + s * kQueries;
    pack({p.query, batch, head, query}, std::min(kQueries, n.queries - query), p.scale, sums,
         kQueries, n.padded);
    transpose(sums, n.padded, transposed + s * strip_size);
    seen[s] = Visibility(p, batch, query);
    softmax[s].reset();
  }
  std::fill_n(sums, strips * strip_size, 0.0F);

  for (int64_t block = 0; block < n.keys; block += kBlock) {
    int64_t packed = 0;
    for (int64_t s = 0; s < strips; ++s) {
      for (int64_t tile = block; tile < std::min(block + kBlock, n.keys); tile += kKeys) {
        const Range range = seen[s].keys(tile);
        if (range.empty()) continue;
        if (packed == 0) packed = pack_block(p, n, batch, head / n.group(), block, keys, values);
        const int64_t offset = (tile - block) * n.padded;
        dot_products(keys + offset, range, transposed + s * strip_size, n.width, n.padded, scores,
                     soon);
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

/// Stores factor × rows of `from` in an fp32 view, or adds them to it.
void unpack(const float* from, int64_t rows, int64_t padded, float factor, bool add,
            const HeadRows& to) {
  const int64_t width = to.view.shape[3];
  const int64_t stride = to.view.strides[2];
  float* row = to.view.data<float>() + to.first;
  for (int64_t r = 0; r < rows; ++r, row += stride, from += padded) {
    for_each_vector(width, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
      const Floats term = load(from + i) * splat(factor);
      store(add ? load(row + i, lanes) + term : term, row + i, lanes);
    });
  }
}

/// The gradients of one block of one head's keys and values, and its share of the queries'.
class KeyBlockGrad {
 public:
  KeyBlockGrad(const AttentionGrad& k, const Sizes& n, const Task& task)
      : k_(k),
        p_(k.problem),
        n_(n),
        batch_(task.batch),
        kv_head_(task.head),
        first_(task.first),
        rows_(round_up(std::min(kBlock, n.keys - first_), kRows)) {}

  /// `next` is what the thread will do afterwards, if anything.
  void run(const Task* next) {
    const int64_t count = pack_block(p_, n_, batch_, kv_head_, first_, keys_, values_);
    std::fill_n(grad_keys_, rows_ * n_.padded, 0.0F);
    std::fill_n(grad_values_, rows_ * n_.padded, 0.0F);
    const int64_t last_head = (kv_head_ + 1) * n_.group() - 1;
    for (int64_t head = kv_head_ * n_.group(); head <= last_head; ++head) {
      for (int64_t query = 0; query < n_.queries; query += kQueries) {
        soon_.clear();
        HeadRows(k_.grad_query, batch_, head, query)
            .expect(std::min(kQueries, n_.queries - query), soon_);
        if (query + kQueries < n_.queries) {
          expect_strip({batch_, head, query + kQueries});
        } else if (head < last_head) {
          expect_strip({batch_, head + 1, 0});
        } else {
          for (const View* view : {&k_.grad_key, &k_.grad_value})
            HeadRows(*view, batch_, kv_head_, first_).expect(count, soon_);
          if (next != nullptr) {
            expect_keys(p_, *next, soon_);
            expect_strip({next->batch, next->head * n_.group(), 0});
          }
        }
        add_strip(head, query);
      }
    }
    unpack(grad_keys_, count, n_.padded, 1, false, {k_.grad_key, batch_, kv_head_, first_});
    unpack(grad_values_, count, n_.padded, 1, false, {k_.grad_value, batch_, kv_head_, first_});
  }

 private:
  void expect_strip(const Task& strip) {
    for (const View* view : {&k_.output, &k_.grad_output, &p_.query}) {
      HeadRows(*view, strip.batch, strip.head, strip.first)
          .expect(std::min(kQueries, n_.queries - strip.first), soon_);
    }
  }

  void add_strip(int64_t head, int64_t query) {
    const Visibility seen(p_, batch_, query);
    const int64_t count = std::min(kQueries, n_.queries - query);
    bool loaded = false;
    for (int64_t tile = first_; tile < first_ + rows_; tile += kKeys) {
      if (seen.keys(tile).empty()) continue;
      if (!std::exchange(loaded, true)) load_strip(head, query, count);
      if (p_.dropout > 0) dropout_factors(p_, batch_, head, query, tile, factors_);
      add_tile(seen, tile);
    }
    if (!loaded && first_ > 0) return;
    if (!loaded) std::fill_n(grad_queries_, kQueries * n_.padded, 0.0F);
    unpack(grad_queries_, count, n_.padded, p_.scale, first_ > 0,
           {k_.grad_query, batch_, head, query});
  }

  void load_strip(int64_t head, int64_t query, int64_t count) {
    const int64_t padded = n_.padded;
    // The softmax's gradient subtracts the dot product of each output and its gradient.
    pack({k_.output, batch_, head, query}, count, 1, queries_, kQueries, padded);
    transpose(queries_, padded, queries_t_);
    pack({k_.grad_output, batch_, head, query}, count, 1, grads_, kQueries, padded);
    transpose(grads_, padded, grads_t_);
    for (int64_t q = 0; q < kQueries; q += kLanes) {
      Floats even = splat(0), odd = splat(0);
      for (int64_t i = q; i < padded * kQueries; i += 2 * kQueries) {
        even = hn::MulAdd(load(queries_t_ + i), load(grads_t_ + i), even);
        odd = hn::MulAdd(load(queries_t_ + i + kQueries), load(grads_t_ + i + kQueries), odd);
      }
      store(even + odd, expected_ + q);
    }
    pack({p_.query, batch_, head, query}, count, p_.scale, queries_, kQueries, padded);
    transpose(queries_, padded, queries_t_);
    std::fill_n(log_sum_exp_, kQueries, INFINITY);
    std::copy_n(k_.log_sum_exp.data<float>() + (batch_ * n_.heads + head) * n_.queries + query,
                count, log_sum_exp_);
    std::fill_n(grad_queries_, kQueries * padded, 0.0F);
    std::fill_n(ones_, kQueries, 1.0F);
  }

  void add_tile(const Visibility& seen, int64_t tile) {
    const Range range = seen.keys(tile);
    const int64_t offset = (tile - first_) * n_.padded;
    float* weights = weights_;
    float* grad_scores = grad_scores_;
    dot_products(keys_ + offset, range, queries_t_, n_.width, n_.padded, weights, soon_);
    seen.hide(weights, tile);
    dot_products(values_ + offset, range, grads_t_, n_.width, n_.padded, grad_scores, soon_);
    if (p_.dropout > 0) multiply_tiles(grad_scores, factors_, range, grad_scores);
    for (int64_t q = 0; q < kQueries; q += kLanes) {
      const Floats log_sum_exp = load(log_sum_exp_ + q);
      const Floats expected = load(expected_ + q);
      const Range keys = seen.keys_for_lanes(q, tile);
      for (int64_t i = keys.begin * kQueries + q; i < keys.end * kQueries; i += kQueries) {
        const Floats weight = exp_bounded(load(weights + i) - log_sum_exp);
        store(weight, weights + i);
        store(weight * (load(grad_scores + i) - expected), grad_scores + i);
      }
    }
    if (p_.dropout > 0) multiply_tiles(weights, factors_, range, weights);
    add_over_queries(weights, seen, tile, grads_, n_.padded, grad_values_ + offset, soon_);
    add_over_queries(grad_scores, seen, tile, queries_, n_.padded, grad_keys_ + offset, soon_);
    add_over_keys(grad_scores, seen, tile, keys_ + offset, n_.padded, ones_, grad_queries_, soon_);
  }

  const AttentionGrad& k_;
  const AttentionProblem& p_;
  const Sizes n_;
  const int64_t batch_, kv_head_, first_, rows_;
  Workspace space_{4 * rows_ + 5 * kQueries, n_.padded, 3};
  float* keys_ = space_.rows(rows_);
  float* values_ = space_.rows(rows_);
  float* grad_keys_ = space_.rows(rows_);
  float* grad_values_ = space_.rows(rows_);
  float* queries_ = space_.rows(kQueries);  // scaled
  float* queries_t_ = space_.rows(kQueries);
  float* grads_ = space_.rows(kQueries);  // of the output
  float* grads_t_ = space_.rows(kQueries);
  float* grad_queries_ = space_.rows(kQueries);
  float* weights_ = space_.tile();
  float* grad_scores_ = space_.tile();
  float* factors_ = space_.tile();
  float log_sum_exp_[kQueries];
  float expected_[kQueries];
  float ones_[kQueries];
  PrefetchQueue soon_;
};

void attend_backward(const AttentionGrad& k) {
  const Sizes n(k.problem);
  parallel_for(k.output.shape[0] * n.kv_heads, 1, [&](int64_t begin, int64_t end) {
    // A head's blocks add to the same queries' gradients, so one thread takes them all, in order.
    const int64_t blocks = (n.keys + kBlock - 1) / kBlock;
    const auto task_at = [&](int64_t index) {
      return Task{index / blocks / n.kv_heads, index / blocks % n.kv_heads,
                  index % blocks * kBlock};
    };
    for (int64_t index = begin * blocks; index < end * blocks; ++index) {
      const Task next = task_at(index + 1);
      KeyBlockGrad(k, n, task_at(index)).run(index + 1 < end * blocks ? &next : nullptr);
    }
  });
}

}  // namespace
}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
LOCKSTEP_REGISTER_SIMD(Attention, attend);
LOCKSTEP_REGISTER_SIMD(AttentionGrad, attend_backward);
}  // namespace lockstep::kernels
#endif
