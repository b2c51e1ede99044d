#include "lockstep/models/scoring.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "autograd/ops/output_layer.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "lockstep/models/gpt2.hpp"
#include "models/layers/delta_net.hpp"
#include "models/layers/self_attention.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

struct ScoringAccess {
  /// [tokens, width]
  static Tensor features(LanguageModel& model, const Tensor& tokens, const Positions& positions) {
    return model.features(tokens, positions).flatten(0, 1);
  }
  static OutputOperands output(const LanguageModel& model, Tensor hidden, double temperature = 1) {
    const auto [scale, softcap] = model.logit_options();
    return {std::move(hidden), model.head_weight(), {scale / temperature, softcap / temperature}};
  }
  static OutputOperands output(LanguageModel& model, const TokenBatch& batch) {
    const Positions positions =
        model.checked_positions(batch.inputs, {.document_starts = batch.document_starts});
    return output(model, features(model, batch.inputs, positions));
  }
};

namespace {

/// Whether tokens meet only in attention that reads Positions::sequences.
bool can_share_tokens(LanguageModel& model) {
  bool attends = dynamic_cast<const GPT2*>(&model) != nullptr;
  for (const auto& [name, module] : model.named_modules()) {
    if (dynamic_cast<const layers::DeltaNet*>(module) != nullptr) return false;
    attends |= dynamic_cast<const layers::SelfAttention*>(module) != nullptr;
  }
  return attends;
}

/// Sequences as one pass reads them: as the tree of their starts, or else as padded rows.
class SequencePass {
 public:
  SequencePass(LanguageModel& model, const std::vector<std::span<const Token>>& sequences)
      : model_(model), shares_(can_share_tokens(model)), count_(std::ssize(sequences)) {
    for (const auto& sequence : sequences) time_ = std::max(time_, std::ssize(sequence));
    // A plan's sizes are bounds, which no one sequence need reach.
    if (time_ > model.context() && default_device() != Device::meta) {
      fail("a document of {} tokens exceeds the model's context of {}; shorten it", time_,
           model.context());
    }
    table_.resize(count_ * time_);
    for (int64_t row = 0; row < count_; ++row) add(row, sequences[row]);
  }

  /// Among the rows of features().
  int64_t row_of(int64_t sequence, int64_t position) const {
    return table_[sequence * time_ + position];
  }

  Tensor features(const std::vector<int64_t>& rows) const {
    const Shape shape = shares_ ? Shape{1, std::ssize(tokens_)} : Shape{count_, time_};
    Positions positions{.indices = index_tensor(positions_, shape)};
    if (shares_) {
      positions.sequences = index_tensor(table_, {count_, time_});
      positions.places = index_tensor(places_);
    }
    const Tensor all = ScoringAccess::features(model_, index_tensor(tokens_, shape), positions);
    return index_select(all, 0, index_tensor(rows));
  }

 private:
  void add(int64_t row, std::span<const Token> sequence) {
    int64_t node = -1;
    for (int64_t position = 0; position < (shares_ ? std::ssize(sequence) : time_); ++position) {
      const Token token = position < std::ssize(sequence) ? sequence[position] : 0;
      const int64_t next = std::ssize(tokens_);
      node = shares_ ? children_.try_emplace({node, token}, next).first->second : next;
      table_[row * time_ + position] = node;
      if (node != next) continue;
      tokens_.push_back(token);
      positions_.push_back(position);
      places_.push_back(row * time_ + position);
    }
  }

  LanguageModel& model_;
  bool shares_;
  int64_t count_;
  int64_t time_ = 0;
  std::vector<int64_t> table_;
  std::map<std::pair<int64_t, Token>, int64_t> children_;
  // For each token that is computed.
  std::vector<int64_t> tokens_;
  std::vector<int64_t> positions_;
  std::vector<int64_t> places_;
};

void check_temperature_of_scores(double temperature) {
  if (!(temperature > 0) || !std::isfinite(temperature))
    fail("the temperature is {}; make it finite and above 0", temperature);
}

}  // namespace

Tensor target_log_probs(LanguageModel& model, const std::vector<Document>& documents,
                        double temperature) {
  check_temperature_of_scores(temperature);
  std::vector<std::span<const Token>> inputs;
  int64_t most = 0;
  for (const auto& [tokens, is_target] : documents) {
    if (is_target.size() != tokens.size() || (!is_target.empty() && is_target[0])) {
      fail(
          "target_log_probs: document {} needs a mark for each token, and its first token cannot "
          "be a target",
          inputs.size());
    }
    size_t last = tokens.empty() ? 0 : tokens.size() - 1;
    while (last > 0 && !is_target[last]) --last;
    inputs.emplace_back(tokens.data(), last);
    most = std::max<int64_t>(most, std::ranges::count(is_target, true));
  }
  if (most == 0) fail("target_log_probs: no document has a target; mark some");
  const SequencePass pass(model, inputs);

  // Prediction 0 is the padding.
  std::map<std::pair<int64_t, Token>, int64_t> predictions;
  std::vector<int64_t> rows;
  std::vector<int64_t> targets;
  std::vector<int64_t> results;
  for (int64_t document = 0; document < std::ssize(documents); ++document) {
    const auto& [tokens, is_target] = documents[document];
    for (int64_t i = 1; i < std::ssize(tokens); ++i) {
      if (!is_target[i]) continue;
      const int64_t row = pass.row_of(document, i - 1);
      const auto [known, is_new] = predictions.try_emplace({row, tokens[i]}, std::ssize(rows) + 1);
      results.push_back(known->second);
      if (!is_new) continue;
      rows.push_back(row);
      targets.push_back(tokens[i]);
    }
    results.resize((document + 1) * most);
  }
  const Tensor log_probs = linear_log_probs(
      ScoringAccess::output(model, pass.features(rows), temperature), index_tensor(targets));
  return index_select(pad(log_probs, {1, 0}), 0, index_tensor(results))
      .view({std::ssize(documents), most});
}

Tensor last_features(LanguageModel& model, const std::vector<Document>& documents) {
  std::vector<std::span<const Token>> inputs;
  for (const Document& document : documents) {
    if (document.tokens.empty()) fail("last_features: document {} has no tokens", inputs.size());
    inputs.emplace_back(document.tokens);
  }
  if (inputs.empty()) fail("last_features needs a document");
  const SequencePass pass(model, inputs);
  std::vector<int64_t> rows;
  for (const auto& input : inputs)
    rows.push_back(pass.row_of(std::ssize(rows), std::ssize(input) - 1));
  return pass.features(rows);
}

DistillationLoss distillation_loss(LanguageModel& student, LanguageModel& teacher,
                                   const TokenBatch& batch, const DistillationOptions& options) {
  check_temperature_of_scores(options.temperature);
  if (!(options.alpha >= 0 && options.alpha <= 1))
    fail("distillation_loss: alpha is {}; choose it from 0 to 1", options.alpha);
  const OutputOperands taught = [&] {
    const NoGrad no_grad;
    return ScoringAccess::output(teacher, batch);
  }();
  auto [loss, kl] =
      linear_distillation(ScoringAccess::output(student, batch), taught, batch.targets.flatten(),
                          TokenBatch::kNoTarget, options.temperature, options.alpha);
  return {std::move(loss), std::move(kl)};
}

}  // namespace lockstep
