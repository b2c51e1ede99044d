#pragma once

#include "lockstep/autograd/ops/linear_cross_entropy.hpp"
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

  struct Score {
    Tensor loss;      // the mean cross-entropy alone
    Tensor accuracy;  // the share of the targets that the model finds likeliest
  };
  /// For the same arguments. There are no gradients.
  Score score(const Tensor& tokens, const Tensor& targets, const Tensor& document_starts = {});

  /// The logits [batch, vocab] after the last of `tokens`, which follow those in `cache` and join
  /// them. There are no gradients.
  Tensor next_logits(const Tensor& tokens, KeyValueCache& cache);

  /// The most tokens in one sample.
  virtual int64_t context() const = 0;
  int64_t vocab() const { return head_weight().size(0); }
  /// Whether a cache of `held` tokens can be continued to `total`. If not, clear it and give all
  /// tokens again: some models turn their keys otherwise once a text is long.
  virtual bool keeps_cache(int64_t /*held*/, int64_t /*total*/) const { return true; }

  /// The text of the config.json that the model was loaded from, if any, with its
  /// generation_config. It says more than the model knows, such as the special tokens, and so is
  /// saved with it.
  std::string source_config;

 protected:
  /// What the output layer reads: [batch, time, width].
  virtual Tensor features(const Tensor& tokens, const Positions& positions) = 0;
  /// [vocab, width]
  virtual Tensor head_weight() const = 0;
  virtual LogitOptions logit_options() const { return {}; }
  /// What forward() gives for targets. Override it to add a loss of the model's own.
  virtual Tensor loss_at(const Tensor& tokens, const Tensor& targets, const Positions& positions);
  /// The mean cross-entropy of the output layer on `features`.
  Tensor cross_entropy_of(const Tensor& features, const Tensor& targets) const;

 private:
  friend struct ScoringAccess;

  Positions checked_positions(const Tensor& tokens, Positions positions) const;
  Tensor logits_of(const Tensor& features) const;
};

}  // namespace lockstep
