#pragma once

#include "lockstep/nn/module.hpp"

namespace lockstep {

/// A model that predicts each next token. A subclass supplies the features and the output layer.
class LanguageModel : public Module<LanguageModel> {
 public:
  /// The logits [batch, time, vocab] for int64 tokens [batch, time].
  Tensor forward(const Tensor& tokens);
  /// The mean cross-entropy over the targets [batch, time] that are not -100. It never holds all
  /// the logits at once.
  Tensor forward(const Tensor& tokens, const Tensor& targets);

  /// The most tokens in one sample.
  virtual int64_t context() const = 0;
  int64_t vocab() const { return head_weight().size(0); }

 protected:
  /// What the output layer reads: [batch, time, width].
  virtual Tensor features(const Tensor& tokens) = 0;
  /// [vocab, width]
  virtual Tensor head_weight() const = 0;

 private:
  Tensor checked_features(const Tensor& tokens);
};

}  // namespace lockstep
