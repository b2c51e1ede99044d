#include "zero/sharding/sharded_gradient.hpp"

#include <algorithm>
#include "runtime/profiling/spans.hpp"

namespace lockstep::zero {

void ShardedGradient::accumulate(int pass, std::vector<Terms> terms) {
  const Span span("adding gradients in order");
  if (std::ranges::all_of(terms, [](const Terms& each) { return each.factors[0] == 0; })) return;
  if (pass >= accumulators_.size()) accumulators_.resize(pass + 1);
  accumulators_[pass].add(std::move(terms), place_, name_);
}

void ShardedGradient::close_accumulators(int first_pass, float factor) {
  OrderedSum total;
  for (size_t pass = first_pass; pass < accumulators_.size(); ++pass) {
    if (!accumulators_[pass]) continue;
    if (total) {
      total.add(std::move(accumulators_[pass]));
    } else {
      total = std::move(accumulators_[pass]);
    }
  }
  accumulators_.clear();
  if (!total) return;
  if (sum_) {
    sum_.add(std::move(total), normaliser_, factor);
    normaliser_ = 1;
  } else {
    sum_ = std::move(total);
    normaliser_ = factor;
  }
}

void ShardedGradient::clear() {
  sum_ = {};
  normaliser_ = 1;
}

}  // namespace lockstep::zero
