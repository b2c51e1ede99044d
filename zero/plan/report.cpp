// A plan as text.
#include <algorithm>

#include "nn/blocks.hpp"
#include "runtime/fail.hpp"
#include "zero/plan/network.hpp"
#include "zero/plan/rehearsal.hpp"

namespace lockstep {
namespace {

std::string cell(int64_t bytes) {
  return fmt::format("{:>12}", bytes == 0 ? "-" : format_bytes(bytes));
}

std::string by_category(const RankMemory& rank) {
  std::string text =
      fmt::format("{:<22}{:>12}{:>12}{:>12}\n", "At the peak", "device", "host", "disk");
  for (int index = 0; index < kCategoryCount; ++index) {
    const auto category = static_cast<Category>(index);
    if (rank.device[category] == 0 && rank.host[category] == 0) continue;
    text += fmt::format("  {:<20}{}{}\n", to_string(category), cell(rank.device[category]),
                        cell(rank.host[category]));
  }
  return text + fmt::format("  {:<20}{}{}{}\n", "all tensors", cell(rank.device.total),
                            cell(rank.host.total), cell(rank.disk_bytes));
}

std::string by_rank(const Workload& workload, const MemoryPlan& plan) {
  const bool on_gpu = plan.layout.device == Device::cuda;
  std::string text =
      fmt::format("{:<22}{:>12}{:>12}\n", "Peaks", "tensors", on_gpu ? "GPU" : "resident");
  const int planned = static_cast<int>(plan.ranks.size());
  for (int rank = 0; rank < planned; ++rank) {
    text += fmt::format("  rank {:<15}{}{}\n", rank, cell(plan.ranks[rank].device.total),
                        cell(plan.ranks[rank].budget_bytes));
  }
  if (planned == workload.ranks) return text;
  return text +
         fmt::format("  the other {} about the same, or less where they have fewer micro-batches\n",
                     workload.ranks - planned);
}

// Each saves more than the one before.
std::vector<Layout> other_layouts(const Workload& workload, const Layout& chosen) {
  const Offload place = chosen.device == Device::cuda ? Offload::cpu : Offload::disk;
  Layout layout{.device = chosen.device, .presum_ranks = chosen.presum_ranks};
  std::vector<Layout> layouts = {layout};
  if (workload.ranks > 1) {
    for (int stage : {1, 3}) {
      layout.stage = stage;
      layouts.push_back(layout);
    }
  }
  if (!outermost_blocks(workload.model).empty()) {
    layout.recompute.blocks = Recompute::kAllBlocks;
    layouts.push_back(layout);
  }
  layout.offload_optimizer = place;
  layouts.push_back(layout);
  layout.stage = 3;
  layout.offload_params = layout.offload_gradients = place;
  layouts.push_back(layout);
  if (layout.recompute.blocks != 0) {
    layout.offload_activations = place;
    layouts.push_back(layout);
  }
  std::erase_if(layouts,
                [&](const Layout& other) { return to_string(other) == to_string(chosen); });
  return layouts;
}

}  // namespace

std::string to_string(const Layout& layout) {
  std::string text = fmt::format("stage {}", layout.stage);
  if (layout.stage == 3 && layout.shard_group != 0) {
    text += layout.shard_group == Layout::kHost
                ? " within each host"
                : fmt::format(" in groups of {}", layout.shard_group);
  }
  for (Offload place : {Offload::cpu, Offload::disk}) {
    std::string moved;
    for (const auto& [what, offload] : {std::pair{"optimizer", layout.offload_optimizer},
                                        {"parameters", layout.offload_params},
                                        {"gradients", layout.offload_gradients},
                                        {"activations", layout.offload_activations}}) {
      if (offload == place) moved += (moved.empty() ? "" : " + ") + std::string(what);
    }
    if (moved.empty()) continue;
    text += ", " + moved + (place == Offload::cpu ? " on the host" : " on disk");
  }
  const Recompute& recompute = layout.recompute;
  if (recompute.blocks == Recompute::kAllBlocks) {
    text += ", all blocks recomputed";
  } else if (recompute.blocks > 0) {
    text +=
        fmt::format(", {} block{} recomputed", recompute.blocks, recompute.blocks == 1 ? "" : "s");
  }
  for (const std::string& pattern : recompute.modules) text += ", " + pattern + " recomputed";
  return text;
}

std::string describe_plan(const Workload& workload, const MemoryPlan& plan) {
  const zero::Baseline baseline = zero::Baseline::measure();
  std::string text = fmt::format(
      "{} parameters in {}; {} rank{} on {}; {}\n\n", plan.parameters, workload.recipe.precision,
      workload.ranks, workload.ranks == 1 ? "" : "s", plan.layout.device, to_string(plan.layout));
  text += by_category(*std::ranges::max_element(plan.ranks, {}, &RankMemory::budget_bytes));
  text += "\n" + by_rank(workload, plan);
  text += fmt::format(
      "\nIn a step, a rank sends {} to others, and moves {} to and from the host and {} to and "
      "from disk.\n",
      format_bytes(plan.rank_traffic_bytes), format_bytes(plan.host_traffic_bytes),
      format_bytes(plan.disk_traffic_bytes));
  text += zero::describe_network(workload, plan) + plan.advice;
  text += fmt::format("\n{:>12}{:>12}{:>12}  Other layouts, for rank 0\n", "tensors",
                      plan.layout.device == Device::cuda ? "GPU" : "resident", "sent");
  for (const Layout& layout : other_layouts(workload, plan.layout)) {
    const MemoryPlan other = zero::make_plan(workload, layout, baseline, 1);
    text += fmt::format("{}{}{}  {}\n", cell(other.peak_tensor_bytes), cell(other.budget_bytes),
                        cell(other.rank_traffic_bytes), to_string(layout));
  }
  return text;
}

}  // namespace lockstep
