// Pieces of messages.
#pragma once

#include <string>
#include <vector>

namespace lockstep::apps {

/// "a, b or c", with `last` before the last word.
std::string join(const std::vector<std::string>& words, const std::string& last = ", ");

/// `text` in quotes, cut short and on one line.
std::string quote(const std::string& text);

/// " Did you mean X?" for the candidate that `typed` most likely stands for; empty if none is
/// close. A dotted candidate also matches by its last part.
std::string did_you_mean(const std::string& typed, const std::vector<std::string>& candidates);

}  // namespace lockstep::apps
