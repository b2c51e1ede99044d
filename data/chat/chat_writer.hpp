#pragma once

#include <set>

#include "data/chat/conversation.hpp"
#include "lockstep/data/corpus.hpp"

namespace lockstep {

/// Turns chats into tokens, by a template or by a named format. Every failure is an InputError.
class ChatWriter {
 public:
  virtual ~ChatWriter() = default;
  virtual Document encode(const Conversation& chat) = 0;
  /// With the header of one more answer, for generation.
  virtual std::vector<Token> prompt(const Conversation& chat) = 0;

  /// Each starts a warning, such as on content that no token stands for.
  std::set<std::string> remarks;

 protected:
  void leave_out(const std::string& kind) {
    remarks.insert("warning: the chat format leaves out " + kind);
  }
};

/// The tokenizer must outlive it.
std::unique_ptr<ChatWriter> make_chat_writer(const Tokenizer& tokenizer,
                                             const CorpusOptions& options);

/// The token that ends an answer, if one token does.
std::optional<Token> answer_end_token(ChatWriter& writer, const Tokenizer& tokenizer);

/// A copy whose own template writes chats as `options` do, so that the format goes wherever the
/// tokenizer is saved. The tokenizer itself if its template does so already.
std::shared_ptr<Tokenizer> with_chats_of(const std::shared_ptr<Tokenizer>& tokenizer,
                                         const CorpusOptions& options);
/// All that the template or the format of these options may print.
std::string words_of_format(const Tokenizer& tokenizer, const CorpusOptions& options);

/// Whether the chats of these options depend on `chat_date`.
bool reads_clock(const Tokenizer& tokenizer, const CorpusOptions& options);
/// Whether `text` is a date such as 2026-01-31.
bool is_date(const std::string& text);
std::string todays_date();

}  // namespace lockstep
