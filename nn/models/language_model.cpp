#include "lockstep/nn/models/language_model.hpp"

#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/linear_cross_entropy.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

Tensor LanguageModel::forward(const Tensor& tokens) {
  return linear(checked_features(tokens), head_weight());
}

Tensor LanguageModel::forward(const Tensor& tokens, const Tensor& targets) {
  return linear_cross_entropy(checked_features(tokens), head_weight(), targets);
}

Tensor LanguageModel::checked_features(const Tensor& tokens) {
  if (tokens.dim() != 2) {
    fail("the tokens have shape {}; a language model takes [batch, time]", tokens.shape());
  }
  if (tokens.size(1) > context()) {
    fail("samples of {} tokens exceed the model's context of {}; shorten them", tokens.size(1),
         context());
  }
  return features(tokens);
}

}  // namespace lockstep
