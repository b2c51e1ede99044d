// What a model knows of its tokens: the rows of its embedding and its head, and where it stops.
#pragma once

#include "lockstep/data/tokenizer.hpp"
#include "lockstep/models/pretrained.hpp"

namespace lockstep {

/// The names of two parameters, which are the same if the two are tied.
struct TokenTables {
  std::string embedding;
  std::string head;

  bool are_tied() const { return embedding == head; }
};
TokenTables token_tables_of(const LanguageModel& model);

/// A copy of a model without adapters, with at least as many rows. New rows start as the mean of
/// the others, so that no prediction moves far.
std::shared_ptr<LanguageModel> with_vocabulary(const LanguageModel& model, int64_t vocab,
                                               double dropout);
/// A frozen copy with the same adapters, without dropout. It takes no memory until it is used.
std::shared_ptr<LanguageModel> frozen_copy(LanguageModel& model);
/// A copy whose head is a copy of its embedding.
std::shared_ptr<LanguageModel> with_own_head(const LanguageModel& model, double dropout);

/// Whether the token's row of the head is nearly that of several others, as with reserved tokens
/// that pretraining never saw. A frozen head then cannot prefer it to those.
bool is_untrained(const LanguageModel& model, Token token);

/// By the model's generation_config.json, or else its config.json.
std::vector<Token> stop_tokens_of(const LanguageModel& model);
/// They are saved with the model.
void add_stop_tokens(LanguageModel& model, const std::vector<Token>& tokens);

}  // namespace lockstep
