#pragma once

#include "data/chat/conversation.hpp"

namespace lockstep {

/// The kinds of content, such as "tool calls", that the chat has and its rendering lacks. Reasoning
/// counts only in the last answer, since many templates drop the earlier on purpose.
std::set<std::string> omissions(const Conversation& chat, const jinja::Text& text);

/// Whether the chat's answers have words, and the rendering has none of any of them.
bool loses_all_answers(const Conversation& chat, const jinja::Text& text);

}  // namespace lockstep
