#include "lockstep/models/language_model.hpp"

#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/linear_cross_entropy.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

Tensor LanguageModel::forward(const Tensor& tokens) {
  return linear(checked_features(tokens, {}), head_weight());
}

Tensor LanguageModel::forward(const Tensor& tokens, const Tensor& targets,
                              const Tensor& document_starts) {
  return linear_cross_entropy(checked_features(tokens, {.document_starts = document_starts}),
                              head_weight(), targets);
}

Tensor LanguageModel::next_logits(const Tensor& tokens, KeyValueCache& cache) {
  const NoGrad no_grad;
  const Tensor all = checked_features(tokens, {.cache = &cache});
  return linear(all.select(1, tokens.size(1) - 1), head_weight());
}

Tensor LanguageModel::checked_features(const Tensor& tokens, Positions positions) {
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
  return features(tokens, positions);
}

}  // namespace lockstep
