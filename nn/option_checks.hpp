// Checks of the options that modules and models are made with.
#pragma once

#include <utility>

#include "runtime/fail.hpp"

namespace lockstep {

inline void check_sizes(const char* model,
                        std::initializer_list<std::pair<const char*, int64_t>> sizes) {
  for (const auto& [name, size] : sizes) {
    if (size < 1) fail("{}'s {} is {}; make it at least 1", model, name, size);
  }
}

inline void check_dropout(const char* model, double dropout) {
  if (dropout >= 0 && dropout < 1) return;
  fail("{}'s dropout is {}; make it at least 0 and below 1", model, dropout);
}

}  // namespace lockstep
