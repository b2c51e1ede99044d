// Generation for many prompts at once. docs/generation.md describes it.
#pragma once

#include <functional>

#include "lockstep/data/tokenizer.hpp"

namespace lockstep {

class LanguageModel;

struct Completion {
  enum class Finish : uint8_t {
    end_token,
    stop_string,
    length,  // `max_new_tokens`, or the model's context is full
  };

  /// All that were drawn, with the end token if one came.
  std::vector<Token> tokens;
  /// If asked for: each token's, at the temperature (1 in place of 0), before any penalty or cut.
  std::vector<float> log_probabilities;
  /// With a tokenizer: what follows the prompt's text, without the end token or the stop string.
  std::string text;
  Finish finish = Finish::length;
};

struct SamplingOptions {
  int64_t max_new_tokens = 100;
  double temperature = 1;  // 0 always takes the likeliest token
  int64_t top_k = 0;       // draw among so many of the likeliest tokens; 0 for all
  double top_p = 1;        // then among the fewest whose probabilities add up to this share
  double min_p = 0;        // then among those with this share of the likeliest one's probability
  /// Above 1, the tokens of the prompt and of the completion so far become less likely.
  double repetition_penalty = 1;
  std::vector<Token> end_tokens;
  std::vector<std::string> stop_strings;
  /// Needed for text. Tokens beyond its vocabulary are never drawn: a model's may be padded.
  const Tokenizer* tokenizer = nullptr;

  /// Completions for each prompt, which is computed once for them all.
  int64_t group = 1;
  /// A draw is keyed by the seed, the step, the prompt, the member of its group and the position.
  /// Without a seed, the one given to manual_seed() counts.
  std::optional<uint64_t> seed;
  int64_t step = 0;
  /// Keys the prompts by their numbers, counted from this one. Otherwise a prompt is keyed by its
  /// tokens, and by how many equal prompts come before it.
  std::optional<int64_t> first_prompt;

  /// The most completions under way at once. On the CPU it changes no result.
  int64_t batch_size = 32;
  bool log_probabilities = false;
  /// These see a completion's text piece by piece, and the completion as it ends. `index` is its
  /// place in the result.
  std::function<void(int64_t index, std::string_view text)> on_text;
  std::function<void(int64_t index, const Completion& completion)> on_completion;
};

/// The completions of each prompt in turn. The model runs in eval mode without gradients, and
/// training and its random numbers stay as they were. It may be sharded, and each rank may bring
/// prompts of its own. A prompt that is empty or exceeds the context throws InputError.
std::vector<Completion> generate_batch(LanguageModel& model,
                                       const std::vector<std::vector<Token>>& prompts,
                                       const SamplingOptions& options = {});

/// What the model's generation_config.json asks for. As in `transformers`, the temperature is 0
/// unless that file sets `do_sample`.
SamplingOptions sampling_options_of(const LanguageModel& model);

}  // namespace lockstep
