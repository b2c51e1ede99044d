#pragma once

#include "lockstep/apps/keys.hpp"

namespace lockstep::apps {

/// NAME=VALUE. A value that is no JSON is a string.
ValueType chat_argument_type();
/// Such items as one JSON object.
std::string chat_arguments_json(const std::vector<std::string>& items);

/// What CorpusOptions::chat_format accepts.
inline ValueType chat_format_type() {
  return ValueType::one_of({"auto", "chatml", "llama3", "llama3.1", "zephyr", "olmo"}) |
         ValueType::path();
}

}  // namespace lockstep::apps
