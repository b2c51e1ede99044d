#pragma once

#include "lockstep/zero/plan.hpp"

namespace lockstep::zero {

/// A placement, with a guess at the share by which it slows a step. Only the order matters.
struct Candidate {
  Layout layout;
  double cost = 0;
};

/// The same guess for recomputing all blocks.
inline constexpr double kRecomputeCost = 0.3;

/// The placements that can save memory and that differ from `layout` only where `free` allows,
/// cheapest first.
std::vector<Candidate> candidates_for(const Workload& workload, const Layout& layout,
                                      const MemoryBudget& free);

}  // namespace lockstep::zero
