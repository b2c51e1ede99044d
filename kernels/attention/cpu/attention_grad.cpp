#include "kernels/attention/attention.hpp"
#include "kernels/attention/cpu/score_scale.hpp"
#include "kernels/simd/targets.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/cpu/attention_grad.cpp"
#include <hwy/foreach_target.h>

#include "kernels/attention/cpu/attention_pairs-inl.hpp"
#include "kernels/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace {

using namespace attention;

/// Stores factor × rows of `from` in an fp32 view, or adds them to it.
void unpack(const float* from, int64_t rows, int64_t padded, float factor, bool add,
            const HeadRows& to) {
  const int64_t width = to.view.shape[3];
  const int64_t stride = to.view.strides[2];
  float* row = to.view.data<float>() + to.first;
  for (int64_t r = 0; r < rows; ++r, row += stride, from += padded) {
    for_each_vector(width, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
      const Floats term = scale_sum(load(from + i), splat(factor));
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
    key_block_ = dots_.block(0, {p_.key, batch_, kv_head_, first_}, count, keys_);
    value_block_ = dots_.block(1, {p_.value, batch_, kv_head_, first_}, count, values_);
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
    unpack(grad_keys_, count, n_.padded, scale_.of_products, false,
           {k_.grad_key, batch_, kv_head_, first_});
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
    pack({p_.query, batch_, head, query}, count, scale_.of_queries, queries_, kQueries, padded);
    transpose(queries_, padded, queries_t_);
    query_strip_ = dots_.strip(0, queries_t_);
    grad_strip_ = dots_.strip(1, grads_t_);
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
    dots_(key_block_, query_strip_, scale_.of_products, seen, tile, weights, soon_);
    if (p_.softcap > 0) cap_scores(weights, seen, tile, p_.softcap);
    seen.hide(weights, tile);
    dots_(value_block_, grad_strip_, 1, seen, tile, grad_scores, soon_);
    if (p_.dropout > 0) multiply_tiles(grad_scores, factors_, range, grad_scores);
    const bool is_capped = p_.softcap > 0;
    const Floats inverse_cap = splat(is_capped ? 1 / p_.softcap : 0);
    for (int64_t q = 0; q < kQueries; q += kLanes) {
      const Floats log_sum_exp = load(log_sum_exp_ + q);
      const Floats expected = load(expected_ + q);
      const Range keys = seen.keys_for_lanes(q, tile);
      for (int64_t i = keys.begin * kQueries + q; i < keys.end * kQueries; i += kQueries) {
        const Floats score = load(weights + i);
        const Floats weight = exp_bounded(score - log_sum_exp);
        Floats grad = weight * (load(grad_scores + i) - expected);
        if (is_capped) grad = grad * slope_of_cap(score * inverse_cap);
        store(weight, weights + i);
        store(grad, grad_scores + i);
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
  const ScoreScale scale_{p_.scale, p_.query.dtype};
  const DotProducts dots_{n_, p_.query.dtype, 2, 2};
  DotOperand key_block_, value_block_, query_strip_, grad_strip_;
  Workspace space_{4 * rows_ + 5 * kQueries, n_.padded, 3};
  float* keys_ = space_.rows(rows_);
  float* values_ = space_.rows(rows_);
  float* grad_keys_ = space_.rows(rows_);
  float* grad_values_ = space_.rows(rows_);
  float* queries_ = space_.rows(kQueries);  // times scale_.of_queries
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
LOCKSTEP_REGISTER_SIMD(AttentionGrad, attend_backward);
}  // namespace lockstep::kernels
#endif
