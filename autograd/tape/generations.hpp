// Notices graphs that outlive their step, the usual cause of memory that grows until it runs out.
#pragma once

#include <cstdint>
#include <memory>

namespace lockstep {

class Node;

/// Shared by the nodes that were recorded between two steps, and so alive while any of them is.
struct Generation {
  /// Handles to one leaf: an op has one or two, and a tied weight has two ops.
  static constexpr int kManyUses = 6;

  int64_t number = 0;
  const char* last_op = "";
  const char* last_module = "";
  /// The first op of a later generation that took one of these nodes' results.
  const char* holding_op = nullptr;
  const char* holding_module = "";
  /// A leaf that many live ops read, as when a loop keeps the graph of each pass.
  std::weak_ptr<Node> reused_leaf;
};

const std::shared_ptr<Generation>& current_generation();

/// Called at each optimizer step. It warns, once, when older graphs pile up.
void end_generation();

}  // namespace lockstep
