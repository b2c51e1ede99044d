#include "lockstep/data/chat.hpp"

#include <algorithm>

#include "data/jinja/text.hpp"
#include "data/text/utf8.hpp"
#include "data/tokenizers/bpe.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

/// Text waits until an answer ends, since tokens may span a header and the content after it.
class ChatEncoder {
 public:
  explicit ChatEncoder(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  void add_content(std::string_view text) { waiting_.push_back({text, false}); }

  void add_markup(std::string_view text) {
    constexpr std::string_view kEnd = "{end}";
    for (size_t at = text.find(kEnd); at != std::string_view::npos; at = text.find(kEnd)) {
      waiting_.push_back({text.substr(0, at), true});
      flush();
      const auto end = tokenizer_.end_token();
      if (!end)
        fail<InputError>("chats need an end token, and this tokenizer has none. Use bytes.");
      document_.append({&*end, 1}, in_answer_);
      text.remove_prefix(at + kEnd.size());
    }
    waiting_.push_back({text, true});
  }

  void add_answer(std::string_view content, std::string_view ending, bool is_trained) {
    before_answer_ = encode_waiting();
    in_answer_ = is_trained;
    add_content(content);
    add_markup(ending);
    flush();
    in_answer_ = false;
  }

  Document finish() && {
    flush();
    return std::move(document_);
  }

 private:
  std::vector<Token> encode_waiting() const {
    return document_.tokens.empty() ? tokenizer_.encode_parts(waiting_)
                                    : encode_continuation(tokenizer_, waiting_);
  }

  void flush() {
    const std::vector<Token> tokens = encode_waiting();
    // A token that holds any part of the answer is a target.
    const auto answer =
        std::mismatch(tokens.begin(), tokens.end(), before_answer_.begin(), before_answer_.end())
            .first;
    document_.append({tokens.begin(), answer}, false);
    document_.append({answer, tokens.end()}, in_answer_);
    waiting_.clear();
    before_answer_.clear();
  }

  const Tokenizer& tokenizer_;
  std::vector<TextPart> waiting_;
  std::vector<Token> before_answer_;
  bool in_answer_ = false;
  Document document_;
};

}  // namespace

Document encode_chat(const Tokenizer& tokenizer, const ChatFormat& format,
                     const std::vector<ChatMessage>& messages, bool prompt_for_answer) {
  ChatEncoder encoder(tokenizer);
  const auto add_question = [&](std::string_view header, std::string_view content) {
    encoder.add_markup(header);
    encoder.add_content(content);
    encoder.add_markup(format.ending);
  };
  encoder.add_markup(format.start);
  if (format.default_system && (messages.empty() || messages[0].role != "system")) {
    add_question(format.system_header, *format.default_system);
  }
  for (const ChatMessage& message : messages) {
    std::string_view content = message.content;
    if (format.trims_content) {
      content =
          utf8::without_trailing(utf8::without_leading(content, jinja::is_space), jinja::is_space);
    }
    if (message.role == "assistant") {
      encoder.add_markup(format.assistant_header);
      encoder.add_answer(content, format.answer_ending, message.is_trained);
      const bool is_last = &message == &messages.back() && !prompt_for_answer;
      if (!is_last || format.after_last_answer) encoder.add_markup(format.after_answer);
    } else if (message.role == "user" || message.role == "system") {
      add_question(message.role == "user" ? format.user_header : format.system_header, content);
    } else {
      fail<InputError>("a message has the role '{:.40}'. Use system, user or assistant.",
                       message.role);
    }
  }
  if (prompt_for_answer) encoder.add_markup(format.assistant_header);
  return std::move(encoder).finish();
}

}  // namespace lockstep
