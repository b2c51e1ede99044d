#pragma once

#include "data/chat/conversation.hpp"
#include "lockstep/data/chat.hpp"

namespace lockstep {

/// For a format that knows only roles and text. Tools, calls and results go into the text between
/// the tags that ChatML models use, and so does the reasoning if `with_reasoning`.
std::vector<ChatMessage> plain_messages(const Conversation& chat, bool with_reasoning);

}  // namespace lockstep
