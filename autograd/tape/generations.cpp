#include "autograd/tape/generations.hpp"

#include <cstdio>
#include <deque>

#include "autograd/tape/tensor_impl.hpp"
#include "runtime/context.hpp"
#include "runtime/fail.hpp"
#include "runtime/label.hpp"
#include "runtime/memory/memory_advice.hpp"
#include "runtime/messages.hpp"

namespace lockstep {
namespace {

struct Generations {
  std::shared_ptr<Generation> current = std::make_shared<Generation>();
  std::deque<std::weak_ptr<Generation>> older;  // the oldest few that were alive at the last step
  int64_t activation_bytes = 0;
  int steps_of_growth = 0;
  bool has_warned = false;
};

// For a program that takes no step, or runs out of memory before its first.
std::string describe_growing_graph(const Generation& current) {
  if (current.reused_leaf.use_count() <= Generation::kManyUses) return "";
  const auto node = current.reused_leaf.lock();
  const auto leaf = node->leaf.lock();
  const std::string name = leaf ? leaf->array.storage->name : "";
  return fmt::format(
      "Live graphs have used {} again and again, and reach as far as {}. If a loop keeps them by "
      "mistake, call detach() on values that it carries along, or item() on those that it adds "
      "up; if it needs no gradient, run it under NoGrad.\n",
      name.empty() ? "one tensor" : fmt::format("the parameter '{}'", name),
      describe(current.last_op, current.last_module));
}

std::string describe_oldest_graph(const MemoryUse& /*now*/ = {}) {
  const Generations& generations = rank_local<Generations>();
  for (const auto& weak : generations.older) {
    const auto oldest = weak.lock();
    if (!oldest) continue;
    const int64_t age = generations.current->number - oldest->number;
    const std::string holder =
        oldest->holding_op != nullptr
            ? describe(oldest->holding_op, oldest->holding_module) + " ties it to the next step's"
            : "the program keeps a result of it, such as that of " +
                  describe(oldest->last_op, oldest->last_module);
    return fmt::format(
        "The oldest live graph is {} step{} old: {}. Call detach() on values that are carried "
        "from step to step, or item() on a loss that is only logged.\n",
        age, age == 1 ? "" : "s", holder);
  }
  return describe_growing_graph(*generations.current);
}

const RegisterMemoryAdvice advice(describe_oldest_graph);

}  // namespace

const std::shared_ptr<Generation>& current_generation() {
  return rank_local<Generations>().current;
}

void end_generation() {
  // A graph may well span a few steps, as with several optimizers or truncated backpropagation.
  constexpr size_t kSuspicious = 8;
  Generations& state = rank_local<Generations>();
  std::erase_if(state.older, [](const auto& weak) { return weak.expired(); });
  if (state.current.use_count() > 1 && state.older.size() < kSuspicious) {
    state.older.push_back(state.current);
  }
  const bool added_graph = state.current.use_count() > 1;
  state.current = std::make_shared<Generation>(Generation{state.current->number + 1});
  if (!added_graph || state.has_warned) return;

  const int64_t bytes = memory_stats().now[Category::activations];
  state.steps_of_growth = bytes > state.activation_bytes ? state.steps_of_growth + 1 : 0;
  state.activation_bytes = bytes;
  if (state.older.size() < kSuspicious || state.steps_of_growth < kSuspicious) return;
  state.has_warned = true;
  print_message("warning: memory grows with every step, and activations hold {} by now. {}",
                format_bytes(bytes), describe_oldest_graph());
}

}  // namespace lockstep
