#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "lockstep/models/tokenizer_folder.hpp"

namespace lockstep {

class LanguageModel;

struct GenerateOptions {
  int64_t max_new_tokens = 100;
  double temperature = 1;  // 0 always takes the likeliest token
  int64_t top_k = 0;       // draw among so many of the likeliest tokens; 0 for all
  uint64_t seed = 0;       // 0 for the one given to manual_seed()
  /// Tokens from this one on are never drawn: a model's vocabulary may be padded. 0 for no limit.
  int64_t vocab_size = 0;
  /// Drawing this token ends the text. It is not returned.
  std::optional<Token> end_token;
  /// Sees each token as soon as it is drawn.
  std::function<void(Token)> on_token;
  /// Each of these ends the text too.
  std::vector<Token> more_end_tokens;
};

/// The tokens that follow `prompt`. The model sees the last of them that fit its context. It runs
/// in eval mode without gradients, and leaves training and its random numbers as they were. The
/// model may be sharded; ranks that pass the same arguments get the same tokens. For many
/// prompts and more options, see generate_batch() in sampler.hpp.
std::vector<Token> generate(LanguageModel& model, const std::vector<Token>& prompt,
                            const GenerateOptions& options = {});

}  // namespace lockstep
