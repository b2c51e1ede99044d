#include "lockstep/models/generate.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "lockstep/models/language_model.hpp"
#include "nn/eval_mode.hpp"
#include "runtime/fail.hpp"
#include "runtime/philox.hpp"
#include "runtime/portable_math.hpp"

namespace lockstep {
namespace {

std::vector<float> next_logits(LanguageModel& model, const std::vector<Token>& text,
                               KeyValueCache& cache) {
  // Once the window slides, every token has another position and sees other tokens.
  if (std::ssize(text) > model.context() || !model.keeps_cache(cache.length(), std::ssize(text))) {
    cache.clear();
  }
  const int64_t length = std::min<int64_t>(std::ssize(text), model.context()) - cache.length();
  const Tensor window = index_tensor({text.end() - length, text.end()}, Shape{1, length});
  return model.next_logits(window, cache).to_vector<float>();
}

Token choose(const std::vector<float>& logits, const GenerateOptions& options, uint64_t random) {
  if (std::any_of(logits.begin(), logits.end(), [](float x) { return !(x < INFINITY); })) {
    fail("generate: the model's output is not finite. Its training has probably diverged.");
  }
  const int64_t top_k = options.temperature == 0 ? 1 : options.top_k;
  std::vector<Token> candidates(logits.size());
  std::iota(candidates.begin(), candidates.end(), 0);
  if (top_k > 0 && top_k < std::ssize(candidates)) {
    const auto likelier = [&](Token a, Token b) {
      return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
    };
    std::partial_sort(candidates.begin(), candidates.begin() + top_k, candidates.end(), likelier);
    candidates.resize(top_k);
  }
  if (candidates.size() == 1) return candidates[0];

  const double largest = *std::max_element(logits.begin(), logits.end());
  std::vector<double> cumulative;
  double total = 0;
  for (const Token token : candidates) {
    total += portable::exp((logits[token] - largest) / options.temperature);
    cumulative.push_back(total);
  }
  const double point = static_cast<double>(random >> 11) * 0x1p-53 * total;
  const auto hit = std::upper_bound(cumulative.begin(), cumulative.end() - 1, point);
  return candidates[hit - cumulative.begin()];
}

}  // namespace

std::vector<Token> generate(LanguageModel& model, const std::vector<Token>& prompt,
                            const GenerateOptions& options) {
  if (prompt.empty()) fail<InputError>("the prompt is empty. Give at least one token to continue.");
  if (!(options.temperature >= 0) || options.top_k < 0) {
    fail<InputError>("generate: the temperature ({}) and top_k ({}) cannot be negative",
                     options.temperature, options.top_k);
  }
  const EvalMode eval_mode(model);
  std::vector<Token> text = prompt;
  KeyValueCache cache;
  for (int64_t drawn = 0; drawn < options.max_new_tokens; ++drawn) {
    std::vector<float> logits = next_logits(model, text, cache);
    if (options.vocab_size > 0) logits.resize(std::min(options.vocab_size, model.vocab()));
    const Token token = choose(logits, options, mix(mix(options.seed, 0), drawn));
    if (token == options.end_token || std::ranges::count(options.more_end_tokens, token) > 0) break;
    text.push_back(token);
    if (options.on_token) options.on_token(token);
  }
  return {text.begin() + std::ssize(prompt), text.end()};
}

}  // namespace lockstep
