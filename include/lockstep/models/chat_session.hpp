#pragma once

#include "lockstep/data/corpus.hpp"
#include "lockstep/models/sampler.hpp"

namespace lockstep {

/// The messages and the header of an answer, as the tokenizer's chat template writes them.
std::vector<Token> chat_prompt(const Tokenizer& tokenizer, const std::vector<ChatMessage>& messages,
                               const CorpusOptions& format = {});

/// A conversation with a model, which does not read the earlier turns again. The model and the
/// tokenizer must outlive it, and the weights must not change meanwhile.
class ChatSession {
 public:
  /// The tokens that end an answer are added to the `options`. An empty `system` prompt leaves the
  /// template's own.
  ChatSession(LanguageModel& model, const Tokenizer& tokenizer, SamplingOptions options,
              const std::string& system = "", const CorpusOptions& format = {});
  ~ChatSession();

  /// Adds the user's message and the answer. Where the context is too short for them, the oldest
  /// turns go. A message that is too long by itself throws InputError and changes nothing.
  Completion reply(const std::string& message);

  const std::vector<ChatMessage>& messages() const;
  /// Forgets all but the system prompt.
  void clear();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
