#include "data/chat/omissions.hpp"

#include <algorithm>

namespace lockstep {
namespace {

/// The letters and digits, which no escaping, quoting or trimming changes.
std::string letters_in(std::string_view text) {
  std::string letters;
  std::ranges::copy_if(text, std::back_inserter(letters),
                       [](unsigned char byte) { return byte >= 0x80 || std::isalnum(byte) != 0; });
  return letters;
}

/// By message, and -1 for what belongs to none.
std::map<int32_t, std::string> printed_letters(const jinja::Text& text) {
  std::map<int32_t, std::string> printed;
  for (const auto& [begin, end, origin] : text.spans()) {
    if (origin.is_data)
      printed[origin.message] +=
          letters_in(std::string_view(text.bytes()).substr(begin, end - begin));
  }
  return printed;
}

/// Whether `value` has words, and nothing of its start or, failing that, of its end was printed.
bool lacks(const std::string& printed, const jinja::Value& value) {
  constexpr size_t kProbe = 8;
  bool has_words = false;
  bool is_found = false;
  for_each_text(value, [&](const jinja::Text& text) {
    if (is_found) return;
    const std::string letters = letters_in(text.bytes());
    if (letters.empty() || letters == "function" || letters == "text") return;  // a type
    has_words = true;
    const size_t size = std::min(kProbe, letters.size());
    is_found = printed.find(letters.substr(0, size)) != std::string::npos ||
               printed.find(letters.substr(letters.size() - size)) != std::string::npos;
  });
  return has_words && !is_found;
}

/// What an answer's own text holds before the end of its thought.
jinja::Value thought_in(const jinja::Value& content) {
  const size_t end =
      content.if_text() != nullptr ? content.text().find("</think>") : std::string::npos;
  if (end == std::string::npos) return {};
  const size_t start = content.text().find("<think>");
  return content.text().slice(start < end ? start + std::size("<think>") - 1 : 0, end);
}

}  // namespace

std::set<std::string> omissions(const Conversation& chat, const jinja::Text& text) {
  std::map<int32_t, std::string> printed = printed_letters(text);
  std::set<std::string> kinds;
  for (const char* name : {"tools", "documents"}) {
    const auto given = chat.variables.find(name);
    if (given != chat.variables.end() && lacks(printed[-1], given->second)) kinds.insert(name);
  }
  for (size_t i = 0; i < chat.messages.size(); ++i) {
    const std::string& own = printed[static_cast<int32_t>(i)];
    if (lacks(own, chat.field(i, "content"))) kinds.insert(chat.role(i) + " messages");
    if (lacks(own, chat.field(i, "tool_calls"))) kinds.insert("tool calls");
    if (lacks(own, chat.field(i, "refusal"))) kinds.insert("refusals");
    if (chat.role(i) != "tool" && lacks(own, chat.field(i, "name")))
      kinds.insert("speakers' names");
    if (i + 1 < chat.messages.size() || chat.role(i) != "assistant") continue;
    if (lacks(own, chat.field(i, "reasoning_content")) ||
        lacks(own, thought_in(chat.field(i, "content"))))
      kinds.insert("reasoning");
  }
  return kinds;
}

bool loses_all_answers(const Conversation& chat, const jinja::Text& text) {
  std::set<int32_t> printed;
  for (const auto& span : text.spans()) {
    if (span.origin.is_data) printed.insert(span.origin.message);
  }
  bool has_answer = false;
  for (size_t i = 0; i < chat.messages.size(); ++i) {
    if (chat.role(i) != "assistant") continue;
    if (printed.contains(static_cast<int32_t>(i))) return false;
    has_answer |= lacks("", chat.field(i, "content"));
  }
  return has_answer;
}

}  // namespace lockstep
