#pragma once

#include "lockstep/models/sampler.hpp"

namespace lockstep::generation {

struct CachedText;

/// What the library's own callers may ask for besides SamplingOptions.
struct SamplerExtras {
  /// A text may outgrow the context, and the model then sees its end.
  bool slides = false;
  /// Tokens from this one on are never drawn. 0 for no limit.
  int64_t vocab_size = 0;
  /// Sees each token but an end token.
  std::function<void(Token)> on_token;
  /// For each prompt, whether its completion is an answer, which is a text of its own.
  std::vector<bool> is_answer;
  /// For one prompt: what the last call read. It is not read again if the prompt starts with it.
  CachedText* remembered = nullptr;
};

/// Throws InputError, as sampling would.
void check_options(const SamplingOptions& options);

std::vector<Completion> sample_batch(LanguageModel& model,
                                     const std::vector<std::vector<Token>>& prompts,
                                     const SamplingOptions& options, const SamplerExtras& extras);

}  // namespace lockstep::generation
