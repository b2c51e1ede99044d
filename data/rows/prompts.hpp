// Rows as prompts for a model to continue or to answer. Every failure is an InputError.
#pragma once

#include "data/chat/chat_writer.hpp"
#include "data/rows/row_reader.hpp"

namespace lockstep {

struct Prompt {
  std::vector<Token> tokens;
  bool is_chat = false;
};

/// The tokenizer must outlive it.
class PromptEncoder {
 public:
  PromptEncoder(const Tokenizer& tokenizer, CorpusOptions options)
      : tokenizer_(tokenizer), options_(std::move(options)) {}

  /// Takes a row's `prompt`, `messages`, `instruction` or `text`. Answers at the end of the
  /// messages are left out, so the rows of a training file serve too. Errors name the row's place.
  Prompt encode(const RawRow& raw);
  /// A file of rows, or else of text with a prompt on each line. None may exceed `most_tokens`.
  std::vector<Prompt> read(const std::string& path, int64_t most_tokens);
  Prompt encode_text(const std::string& text);
  std::vector<Token> encode_messages(const std::vector<ChatMessage>& messages);

  ChatWriter& chats();

  /// Makes each text the message of a user. So does a system prompt.
  bool asks_texts = false;
  /// For the chats that have none of their own.
  std::string system;
  /// Each starts a warning or a note on what is not taken as it was written.
  std::set<std::string> remarks;

 private:
  Prompt encode_row(const jinja::Value& object);
  std::vector<Token> encode_chat(const Conversation& chat, std::set<std::string>& found);

  const Tokenizer& tokenizer_;
  CorpusOptions options_;
  std::unique_ptr<ChatWriter> chats_;
};

}  // namespace lockstep
