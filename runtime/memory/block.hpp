#pragma once

#include <cstddef>

#include "runtime/label.hpp"

namespace lockstep {

/// An allocation. Live blocks are linked, so that a report can say who holds what.
struct Block {
  std::byte* address = nullptr;
  int64_t bytes = 0;
  Label label;
  Block* previous = nullptr;
  Block* next = nullptr;
};

}  // namespace lockstep
