// Pretraining and supervised fine-tuning.
#include "lockstep/apps/objective.hpp"
#include "lockstep/autograd/metric.hpp"

namespace lockstep::apps {
namespace {

class NextToken : public TokenObjective {
 public:
  void set_up(ObjectiveSetup& setup) override { model_ = setup.model; }

  Tensor loss(const TokenBatch& batch) override {
    return (*model_)(batch.inputs, batch.targets, batch.document_starts);
  }

  Tensor validation_loss(const TokenBatch& batch) override {
    const auto [loss, accuracy] = model_->score(batch.inputs, batch.targets, batch.document_starts);
    record_metric("accuracy", accuracy);
    return loss;
  }

 private:
  std::shared_ptr<LanguageModel> model_;
};

const RegisterObjective next_token("next_token",
                                   [](Config&) { return std::make_shared<NextToken>(); });

}  // namespace
}  // namespace lockstep::apps
