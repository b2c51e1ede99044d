// Which bytes of a rendered chat are the assistant's.
#pragma once

#include "data/chat/conversation.hpp"
#include "data/tokenizers/encoder.hpp"

namespace lockstep {

struct AnswerSpan : ByteRange {
  /// Where the next message's own words begin. A special token up to there may be the end mark of
  /// an answer that has none, as in templates that end a turn by starting the next.
  size_t limit = 0;
  bool is_trained = true;
};

/// Those that the template printed inside {% generation %}.
std::vector<AnswerSpan> generated_spans(const jinja::Text& text, const Conversation& chat);

/// For a template without that tag: all that it printed for each of the assistant's messages, less
/// the header that a prompt would hold. `prompt` is the rendering of the messages before number
/// `prompted`, with a generation prompt.
std::vector<AnswerSpan> inferred_spans(const jinja::Text& text, const Conversation& chat,
                                       const jinja::Text& prompt, size_t prompted);

}  // namespace lockstep
