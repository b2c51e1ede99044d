// JSON Lines.
#pragma once

#include <functional>

#include "data/chat/conversation.hpp"

namespace lockstep {

struct Row {
  std::string prompt;
  std::string answer;  // the completion, or the whole text
  std::optional<Conversation> chat;
};

/// An InputError, also one from `visit`, gets the file and the line.
void for_each_row(const std::string& path, const std::function<void(const Row&)>& visit);

}  // namespace lockstep
