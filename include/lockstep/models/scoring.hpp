// What objectives ask of a language model. All of it has gradients, and none of it holds all the
// logits at once.
#pragma once

#include "lockstep/data/dataset.hpp"
#include "lockstep/models/language_model.hpp"

namespace lockstep {

/// fp32 [documents, most targets]: the log-probabilities of each document's targets, and then
/// zeros. A first token cannot be a target. Most families compute a start that documents share,
/// such as a prompt, only once, and no padding.
Tensor target_log_probs(LanguageModel& model, const std::vector<Document>& documents,
                        double temperature = 1);

/// [documents, width]: what the output layer would read after each document's last token.
Tensor last_features(LanguageModel& model, const std::vector<Document>& documents);

struct DistillationOptions {
  double temperature = 1;
  double alpha = 0.5;
};

/// Both are means over the targets.
struct DistillationLoss {
  /// alpha × temperature² × `kl` + (1 - alpha) × the student's cross-entropy.
  Tensor loss;
  /// KL(teacher ‖ student) at the temperature, over the tokens that both have. It has no gradient.
  Tensor kl;
};

DistillationLoss distillation_loss(LanguageModel& student, LanguageModel& teacher,
                                   const TokenBatch& batch,
                                   const DistillationOptions& options = {});

}  // namespace lockstep
