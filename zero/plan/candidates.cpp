#include "zero/plan/candidates.hpp"

#include <algorithm>
#include <utility>

#include "zero/step/settings.hpp"

namespace lockstep::zero {
namespace {

double cost_of(const Layout& layout, const Workload& workload) {
  const Recipe recipe = resolve(workload.recipe);
  const int64_t rounds = (recipe.global_batch / recipe.micro_batch - 1) / workload.ranks + 1;
  const auto slowness = [&](Offload offload) {
    if (offload == Offload::none) return 0;
    return offload == Offload::disk && layout.device == Device::cuda ? 4 : 1;
  };
  // Stage 1 spares every rank most of the update. The optimizer's state moves once a step, and
  // the rest in every round.
  constexpr double kStageCosts[] = {0.01, 0, 0, 0.05};
  return (workload.ranks > 1 ? kStageCosts[layout.stage] : 0) +
         0.2 * slowness(layout.offload_optimizer) / static_cast<double>(rounds) +
         0.12 * slowness(layout.offload_params) + 0.25 * slowness(layout.offload_gradients) +
         0.03 * slowness(layout.offload_activations);
}

template <class T>
std::vector<T> choices(bool is_free, T fixed, std::vector<T> all) {
  return is_free ? all : std::vector{fixed};
}

}  // namespace

std::vector<Candidate> candidates_for(const Workload& workload, const Layout& layout,
                                      const MemoryBudget& free) {
  // On the CPU, the host's memory is the device's.
  std::vector places = {Offload::none, Offload::disk};
  if (layout.device == Device::cuda) places.insert(places.begin() + 1, Offload::cpu);
  std::vector<Candidate> candidates;
  Layout candidate = layout;
  for (int stage : choices(free.stage, layout.stage, {workload.ranks > 1 ? 1 : 0, 3})) {
    for (Offload params : choices(free.offload_params, layout.offload_params, places)) {
      if (params != Offload::none && stage < 3) continue;
      if (free.stage && stage == 3 && workload.ranks == 1 && params == Offload::none) continue;
      for (Offload optimizer : choices(free.offload_optimizer, layout.offload_optimizer, places)) {
        for (Offload gradients :
             choices(free.offload_gradients, layout.offload_gradients, places)) {
          const bool is_premature = free.offload_gradients && free.offload_optimizer &&
                                    gradients > optimizer;  // accumulators go last
          if (is_premature) continue;
          candidate.stage = stage;
          candidate.offload_params = params;
          candidate.offload_optimizer = optimizer;
          candidate.offload_gradients = gradients;
          check(candidate);
          candidates.push_back({candidate, cost_of(candidate, workload)});
        }
      }
    }
  }
  const bool recomputes =
      free.recompute || layout.recompute.blocks != 0 || !layout.recompute.modules.empty();
  if (free.offload_activations && recomputes) {
    for (Candidate each : std::exchange(candidates, {})) {
      for (Offload activations : places) {
        each.layout.offload_activations = activations;
        candidates.push_back({each.layout, cost_of(each.layout, workload)});
      }
    }
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::cost);
  return candidates;
}

}  // namespace lockstep::zero
