// Chats as tokens. Every failure is an InputError.
#pragma once

#include "lockstep/data/tokenizer.hpp"

namespace lockstep {

struct ChatMessage {
  std::string role;  // system, user or assistant
  std::string content;
  bool is_trained = true;  // if it is an answer
};

/// A chat is `start`, then for each message a header, the content and an ending. In all these
/// texts the name of a special token stands for that token, and {end} for the end token.
struct ChatFormat {
  std::string start;
  std::string system_header;
  std::string user_header;
  std::string assistant_header;
  std::string ending;         // of a system or user message
  std::string answer_ending;  // it is a target, like the answer
  std::string after_answer;
  bool after_last_answer = true;  // whether `after_answer` also follows the last message
  /// The system message of a chat that starts without one.
  std::optional<std::string> default_system;
  bool trims_content = false;
};

/// `name` is chatml, llama3, llama3.1, zephyr, olmo, the path of a JSON file with ChatFormat's
/// fields, or auto, which recognises the tokenizer's template and refuses an unknown one.
ChatFormat chat_format(const Tokenizer& tokenizer, const std::string& name = "auto");

/// Tokens, and which of them a model should learn to predict.
struct Document {
  std::vector<Token> tokens;
  std::vector<bool> is_target;

  void append(std::span<const Token> more, bool are_targets) {
    tokens.insert(tokens.end(), more.begin(), more.end());
    is_target.resize(tokens.size(), are_targets);
  }
};

/// The answers and their endings are the targets. The name of a special token inside a message
/// stays text. `prompt_for_answer` adds the header of one more answer, for generation.
Document encode_chat(const Tokenizer& tokenizer, const ChatFormat& format,
                     const std::vector<ChatMessage>& messages, bool prompt_for_answer = false);

}  // namespace lockstep
