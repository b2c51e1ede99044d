#include "lockstep/models/language_model.hpp"

#include "autograd/ops/output_scores.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

constexpr int64_t kIgnoredTarget = -100;

Tensor LanguageModel::forward(const Tensor& tokens) {
  return logits_of(features(tokens, checked_positions(tokens, {})));
}

Tensor LanguageModel::forward(const Tensor& tokens, const Tensor& targets,
                              const Tensor& document_starts) {
  return loss_at(tokens, targets, checked_positions(tokens, {.document_starts = document_starts}));
}

LanguageModel::Score LanguageModel::score(const Tensor& tokens, const Tensor& targets,
                                          const Tensor& document_starts) {
  const NoGrad no_grad;
  const Positions positions = checked_positions(tokens, {.document_starts = document_starts});
  const Tensor hidden = features(tokens, positions);
  auto [loss, accuracy] =
      loss_and_accuracy(hidden, head_weight(), targets, kIgnoredTarget, logit_options());
  return {loss, accuracy};
}

Tensor LanguageModel::next_logits(const Tensor& tokens, KeyValueCache& cache) {
  const NoGrad no_grad;
  const Positions positions = checked_positions(tokens, {.cache = &cache});
  const int64_t held = cache.length();
  if (held > 0 && !keeps_cache(held, held + tokens.size(1))) {
    fail(
        "this model turns its keys otherwise for {} tokens than for the {} in the cache; clear the "
        "cache and give all tokens",
        held + tokens.size(1), held);
  }
  return logits_of(features(tokens, positions).select(1, tokens.size(1) - 1));
}

Tensor LanguageModel::loss_at(const Tensor& tokens, const Tensor& targets,
                              const Positions& positions) {
  return cross_entropy_of(features(tokens, positions), targets);
}

Tensor LanguageModel::cross_entropy_of(const Tensor& features, const Tensor& targets) const {
  return linear_cross_entropy(features, head_weight(), targets, kIgnoredTarget, logit_options());
}

Tensor LanguageModel::logits_of(const Tensor& features) const {
  const auto [scale, softcap] = logit_options();
  Tensor logits = linear(features, head_weight());
  if (softcap > 0) return tanh(logits * (scale / softcap)) * softcap;
  return scale == 1 ? logits : logits * scale;
}

Positions LanguageModel::checked_positions(const Tensor& tokens, Positions positions) const {
  if (tokens.dim() != 2) {
    fail("the tokens have shape {}; a language model takes [batch, time]", tokens.shape());
  }
  const int64_t first = positions.cache != nullptr ? positions.cache->length() : 0;
  const int64_t end = first + tokens.size(1);
  if (end > context()) {
    fail("samples of {} tokens exceed the model's context of {}; shorten them", end, context());
  }
  positions.indices = arange(first, end, 1, DType::int64, tokens.device());
  if (const Tensor& starts = positions.document_starts; starts.defined()) {
    if (starts.shape() != tokens.shape()) {
      fail("the document starts have shape {} and the tokens {}; give one start for each token",
           starts.shape(), tokens.shape());
    }
    positions.indices = positions.indices - starts;
  }
  return positions;
}

}  // namespace lockstep
