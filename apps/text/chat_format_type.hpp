#pragma once

#include "lockstep/apps/keys.hpp"

namespace lockstep::apps {

/// What chat_format() accepts.
inline ValueType chat_format_type() {
  return ValueType::one_of({"auto", "chatml", "llama3", "llama3.1", "zephyr", "olmo"}) |
         ValueType::path();
}

}  // namespace lockstep::apps
