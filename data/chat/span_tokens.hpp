#pragma once

#include "data/chat/answer_spans.hpp"
#include "lockstep/data/chat.hpp"

namespace lockstep {

/// `eos_token` for a tokenizer whose end token has no name.
inline constexpr std::string_view kNamelessEnd = "<|end of text|>";

/// Special tokens are read in the template's own words alone. A token that holds any part of an
/// answer is a target.
Document encode_rendered(const Tokenizer& tokenizer, const jinja::Text& text,
                         const std::vector<AnswerSpan>& answers);

}  // namespace lockstep
