// Learning from pairs of a better and a worse answer: DPO, IPO and SimPO.
#include "apps/objectives/common.hpp"
#include "apps/objectives/reference.hpp"
#include "apps/objectives/score_cache.hpp"
#include "lockstep/autograd/metric.hpp"
#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/models/scoring.hpp"

namespace lockstep::apps {
namespace {

const RegisterKeys dpo_keys{
    {"objective.loss", KeyKind::recipe, ValueType::one_of({"sigmoid", "ipo", "simpo"}), "sigmoid",
     "For dpo: the loss of a pair. simpo needs no reference."},
    {"objective.gamma", KeyKind::recipe, ValueType::number(0, 1e6), "0.5",
     "For dpo with the loss simpo: the margin to reach."},
};

/// [pairs, 2], from the log-probabilities of their answers.
Tensor sums_by_pair(const Tensor& log_probs) { return log_probs.sum(1).view({-1, 2}); }

class Dpo : public RowObjective {
 public:
  explicit Dpo(Config& config)
      : kind_(config.text("objective.loss")),
        beta_(read_beta(config, kind_ == "simpo" ? 2 : 0.1)),
        gamma_(kind_ == "simpo" ? config.number("objective.gamma") : 0) {
    if (beta_ == 0)
      config.reject("objective.beta", "dpo then learns nothing. Raise it, such as to 0.1.");
  }

  std::string main_column() const override { return "chosen"; }
  std::string cache_key() const override { return "dpo"; }

  Example encode(DataRow& row) const override {
    Example pair;
    for (const char* column : {"chosen", "rejected"}) {
      Document& answer = pair.documents.emplace_back(row.answer(column));
      const size_t most = row.context() + 1;  // the last token is only predicted
      const bool is_cut = answer.tokens.size() > most;
      answer.tokens.resize(std::min(answer.tokens.size(), most));
      answer.is_target.resize(answer.tokens.size());
      if (count_targets(answer) == 0) {
        row.warn("a pair is left out, since it has no answer within model.context");
        return {};
      }
      if (is_cut) row.warn("an answer loses its end, which lies beyond model.context");
    }
    if (pair.documents[0].tokens == pair.documents[1].tokens)
      row.warn("the two answers of a pair are the same, and teach nothing");
    return pair;
  }

  void set_up(ObjectiveSetup& setup) override {
    policy_ = setup.model;
    setup.task.tokens_metric = kTokensMetric;
    leave_out_balancing_loss(setup);
    if (kind_ == "simpo" || !reference_.emplace(setup).is_cached()) return;
    cache_.emplace(setup, 2, [this](const std::vector<Example>& pairs) {
      return sums_by_pair(reference_->log_probs(documents_of(pairs)));
    });
  }

  Tensor loss(const MicroBatch&, const std::vector<Example>& pairs) override {
    const std::vector<Document> answers = documents_of(pairs);
    std::vector<float> lengths;
    int64_t targets = 0;
    for (const Document& answer : answers) {
      lengths.push_back(static_cast<float>(count_targets(answer)));
      targets += count_targets(answer);
    }
    // First, so that its activations are gone before the policy's are kept.
    const Tensor baseline = cache_       ? cache_->of(pairs)
                            : reference_ ? sums_by_pair(reference_->log_probs(answers))
                                         : Tensor();
    const Tensor sums = sums_by_pair(target_log_probs(*policy_, answers));
    const Tensor scores = reference_ ? sums - baseline : sums / tensor(lengths, sums.shape());
    const Tensor of_chosen = scores.select(1, 0);
    const Tensor gap = of_chosen - scores.select(1, 1);
    record_metric("accuracy", (gap > 0).to(DType::float32).mean());
    record_metric("margin", gap.detach().mean() * beta_);
    record_tokens(targets, pairs.size());
    return (kind_ == "ipo" ? square(gap - 1 / (2 * beta_)) : softplus(gamma_ - gap * beta_)).mean();
  }

 private:
  std::string kind_;
  double beta_;
  double gamma_;
  std::shared_ptr<LanguageModel> policy_;
  std::optional<Reference> reference_;
  std::optional<ScoreCache> cache_;
};

const RegisterObjective dpo("dpo", [](Config& config) { return std::make_shared<Dpo>(config); });

}  // namespace
}  // namespace lockstep::apps
