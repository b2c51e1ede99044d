// Notices graphs that outlive their step, the usual cause of memory that grows until it runs out.
#pragma once

#include <cstdint>
#include <memory>

namespace lockstep {

/// Shared by the nodes that were recorded between two steps, and so alive while any of them is.
struct Generation {
  int64_t number = 0;
  const char* last_op = "";
  const char* last_module = "";
  /// The first op of a later generation that took one of these nodes' results.
  const char* holding_op = nullptr;
  const char* holding_module = "";
};

const std::shared_ptr<Generation>& current_generation();

/// Called at each optimizer step. It warns, once, when older graphs pile up.
void end_generation();

}  // namespace lockstep
