#include "lockstep/models/generate.hpp"

#include <algorithm>

#include "models/generation/batch_sampler.hpp"

namespace lockstep {

std::vector<Completion> generate_batch(LanguageModel& model,
                                       const std::vector<std::vector<Token>>& prompts,
                                       const SamplingOptions& options) {
  return generation::sample_batch(model, prompts, options, {});
}

std::vector<Token> generate(LanguageModel& model, const std::vector<Token>& prompt,
                            const GenerateOptions& options) {
  SamplingOptions sampling{.max_new_tokens = std::max<int64_t>(options.max_new_tokens, 0),
                           .temperature = options.temperature,
                           .top_k = options.top_k,
                           .end_tokens = options.more_end_tokens,
                           .first_prompt = 0};
  if (options.end_token) sampling.end_tokens.push_back(*options.end_token);
  if (options.seed != 0) sampling.seed = options.seed;
  Completion completion = generation::sample_batch(
      model, {prompt}, sampling,
      {.slides = true, .vocab_size = options.vocab_size, .on_token = options.on_token})[0];
  if (completion.finish == Completion::Finish::end_token) completion.tokens.pop_back();
  return std::move(completion.tokens);
}

}  // namespace lockstep
