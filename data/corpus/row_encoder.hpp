#pragma once

#include "data/chat/chat_writer.hpp"
#include "data/rows/row_forms.hpp"

namespace lockstep {

/// What reading learns of the data besides its tokens. Parts add up in their order.
struct Findings {
  std::map<std::string, int64_t> rows_by_remark;
  std::set<std::string> renamed;  // as in Row
  int64_t lost_bytes = 0;
  std::string first_loss;  // its place
  Token largest_token = 0;
  bool has_chats = false;

  void add(const Findings& later);
  void note_text(const Tokenizer& tokenizer, std::string_view text, const std::string& place);
  void note_tokens(std::span<const Token> tokens);
  /// Whole lines.
  std::string warnings() const;
};

/// Each thread needs its own.
class RowEncoder {
 public:
  RowEncoder(const Tokenizer& tokenizer, const CorpusOptions& options)
      : tokenizer_(tokenizer), options_(options) {}

  /// An InputError names the row's place.
  Document encode(const RawRow& raw, Findings& findings);

 private:
  Document encode_texts(Row& row) const;
  Document encode_messages(Row& row);

  const Tokenizer& tokenizer_;
  const CorpusOptions& options_;
  std::unique_ptr<ChatWriter> chats_;  // made at the first chat, since other data needs none
};

}  // namespace lockstep
