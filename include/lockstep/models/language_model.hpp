#pragma once

#include "lockstep/models/positions.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep {

/// A model that predicts each next token. A subclass supplies the features and the output layer.
class LanguageModel : public Module<LanguageModel> {
 public:
  /// The logits [batch, time, vocab] for int64 tokens [batch, time].
  Tensor forward(const Tensor& tokens);
  /// The mean cross-entropy over the targets [batch, time] that are not -100. It never holds all
  /// the logits at once. For packed rows, `document_starts` [batch, time] gives where in its row
  /// each token's document starts: a token sees only its document, and positions restart in each.
  Tensor forward(const Tensor& tokens, const Tensor& targets, const Tensor& document_starts = {});

  /// The logits [batch, vocab] after the last of `tokens`, which follow those in `cache` and join
  /// them. There are no gradients.
  Tensor next_logits(const Tensor& tokens, KeyValueCache& cache);

  /// The most tokens in one sample.
  virtual int64_t context() const = 0;
  int64_t vocab() const { return head_weight().size(0); }

  /// The text of the config.json that the model was loaded from, if any, with its
  /// generation_config. It says more than the model knows, such as the special tokens, and so is
  /// saved with it.
  std::string source_config;

 protected:
  /// What the output layer reads: [batch, time, width].
  virtual Tensor features(const Tensor& tokens, const Positions& positions) = 0;
  /// [vocab, width]
  virtual Tensor head_weight() const = 0;

 private:
  Tensor checked_features(const Tensor& tokens, Positions positions);
};

}  // namespace lockstep
