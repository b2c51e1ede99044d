#pragma once

#include <string>
#include <string_view>

#include "lockstep/runtime/memory.hpp"

namespace lockstep {

/// What is running, which is also what an allocation made now is for. The texts last for ever.
struct Label {
  Category category = Category::activations;
  const char* op = "";
  const char* module = "";
};

/// Such as "linear in module 'blocks.0.mlp'".
std::string describe(const char* op, const char* module);

/// A copy of `text` that lasts as long as the process; equal texts share one.
const char* intern(std::string_view text);

}  // namespace lockstep
