// Choosing a layout for a memory budget, and holding to it.
#include <algorithm>

#include "dist/wire.hpp"
#include "nn/blocks.hpp"
#include "runtime/fail.hpp"
#include "runtime/memory/allocator.hpp"
#include "zero/plan/candidates.hpp"
#include "zero/plan/rehearsal.hpp"
#include "zero/step/settings.hpp"

namespace lockstep {
namespace zero {
namespace {

// With room for what a plan cannot count, such as the buffers of a save.
int64_t needed_bytes(const MemoryPlan& plan) {
  return plan.budget_bytes + plan.budget_bytes / 100 + 4 * kMiB;
}

Baseline largest_baseline() {
  Baseline largest;
  const std::string mine = dist::Writer().put(Baseline::measure()).bytes();
  for (const std::string& bytes : all_gather("fitting a memory budget", mine)) {
    const auto theirs = dist::Reader(bytes).get<Baseline>();
    largest.resident_bytes = std::max(largest.resident_bytes, theirs.resident_bytes);
    largest.peak_resident_bytes = std::max(largest.peak_resident_bytes, theirs.peak_resident_bytes);
  }
  return largest;
}

// The first of 0, ..., count - 1 that satisfies `holds`, given that all later ones do too; count if
// there is none.
template <class Predicate>
int64_t first_where(int64_t count, const Predicate& holds) {
  int64_t low = 0;
  while (low < count) {
    const int64_t middle = (low + count) / 2;
    if (holds(middle)) {
      count = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

class Search {
 public:
  Search(const Workload& workload, const MemoryBudget& budget, const Layout& layout)
      : workload_(workload),
        budget_(budget),
        baseline_(largest_baseline()),
        blocks_(budget.recompute ? std::ssize(outermost_blocks(workload.model)) : 0),
        candidates_(candidates_for(workload, layout, budget)) {
    if (candidates_.empty()) check(layout);
  }

  MemoryPlan fastest_that_fits() {
    if (MemoryPlan fastest = plan(workload_, candidates_.at(0).layout, 0); fits(fastest))
      return fastest;
    // Plans of so many tensors are slow, so the leanest layout alone decides whether any fits.
    constexpr size_t kManyParameters = 2000;
    if (workload_.model.parameters().size() > kManyParameters) {
      least_ = plan(workload_, candidates_.back().layout, blocks_);
      if (!fits(*least_)) refuse();
    }
    std::optional<MemoryPlan> best;
    double best_cost = 0;
    for (const Candidate& candidate : candidates_) {
      if (best && candidate.cost >= best_cost) break;
      const MemoryPlan leanest = plan(workload_, candidate.layout, blocks_);
      if (!least_ || leanest.budget_bytes < least_->budget_bytes) least_ = leanest;
      if (!fits(leanest)) continue;
      const int64_t blocks = first_where(
          blocks_, [&](int64_t count) { return fits(plan(workload_, candidate.layout, count)); });
      const double share =
          static_cast<double>(blocks) / static_cast<double>(std::max<int64_t>(blocks_, 1));
      const double cost = candidate.cost + kRecomputeCost * share;
      if (best && cost >= best_cost) continue;
      best = plan(workload_, candidate.layout, blocks);
      best_cost = cost;
    }
    if (!best) refuse();
    return *best;
  }

 private:
  MemoryPlan plan(const Workload& workload, Layout layout, int64_t blocks) const {
    if (budget_.recompute) {
      layout.recompute = {blocks > 0 && blocks == blocks_ ? Recompute::kAllBlocks : blocks};
    }
    return make_plan(workload, layout, baseline_, kRanksPlannedEach);
  }

  bool fits(const MemoryPlan& plan) const { return needed_bytes(plan) <= budget_.bytes; }

  // 0 if there is none.
  int64_t largest_micro_batch_that_fits() const {
    const Recipe recipe = resolve(workload_.recipe);
    std::vector<int64_t> sizes;
    for (int64_t size = recipe.micro_batch - 1; size > 0; --size) {
      if (recipe.global_batch % size == 0) sizes.push_back(size);
    }
    Workload smaller = workload_;
    const int64_t first = first_where(std::ssize(sizes), [&](int64_t index) {
      smaller.recipe.micro_batch = sizes[index];
      return fits(plan(smaller, least_->layout, blocks_));
    });
    return first < std::ssize(sizes) ? sizes[first] : 0;
  }

  [[noreturn]] void refuse() const {
    const int64_t micro_batch = largest_micro_batch_that_fits();
    // Rounded up, and a little more, since a process's own size varies from start to start.
    const int64_t least_mib = needed_bytes(*least_) / kMiB + 2;
    fail<InputError>(
        "no layout fits a memory budget of {}. The least that would do is {}MiB ({}). {}",
        format_bytes(budget_.bytes), least_mib, to_string(least_->layout),
        micro_batch > 0 ? fmt::format("A micro-batch of {} (batch.micro) would fit too; that is "
                                      "another recipe, with the same mathematics.",
                                      micro_batch)
                        : "No smaller micro-batch would fit.");
  }

  const Workload& workload_;
  const MemoryBudget& budget_;
  const Baseline baseline_;
  const int64_t blocks_;
  const std::vector<Candidate> candidates_;
  std::optional<MemoryPlan> least_;
};

}  // namespace
}  // namespace zero

MemoryPlan fit_memory(const Workload& workload, const MemoryBudget& budget, const Layout& layout) {
  zero::check(workload);
  return zero::Search(workload, budget, layout).fastest_that_fits();
}

void hold_to_budget(const MemoryPlan& plan, const MemoryBudget& budget) {
  // The gaps between blocks count as planned. If they turn out larger, the allocator hands them
  // back to the system.
  const int64_t spare = budget.bytes - plan.budget_bytes;
  Allocator& allocator = *current_allocator(plan.layout.device);
  allocator.set_limit(plan.peak_tensor_bytes + spare);
  allocator.set_gap_limit(plan.heap_bytes + spare / 2);
}

}  // namespace lockstep
