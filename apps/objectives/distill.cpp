// Learning a teacher's distribution over each next token.
#include "apps/objectives/common.hpp"
#include "apps/text/model_settings.hpp"
#include "lockstep/autograd/metric.hpp"
#include "lockstep/models/scoring.hpp"

namespace lockstep::apps {
namespace {

const RegisterKeys distill_keys{
    {"objective.teacher", KeyKind::recipe, model_name_or_folder(), "",
     "For distill: the model to learn from. It has the same tokenizer."},
    {"objective.alpha", KeyKind::recipe, ValueType::number(0), "0.5",
     "For distill: the teacher's share of the loss, up to 1. The rest is the cross-entropy on the "
     "data."},
};

class Distill : public TokenObjective {
 public:
  explicit Distill(const Config& config)
      : options_{read_temperature(config), config.number("objective.alpha")} {
    if (options_.alpha > 1)
      config.reject("objective.alpha", "it is a share. Choose it from 0 to 1.");
    config.text("objective.teacher");  // a missing one is reported before the data is read
  }

  void set_up(ObjectiveSetup& setup) override {
    student_ = setup.model;
    teacher_ = setup.add_frozen_model("objective.teacher");
    leave_out_balancing_loss(setup);
    setup.task.description += "teacher: " + setup.config.text("objective.teacher") + "\n";
  }

  Tensor loss(const TokenBatch& batch) override {
    const auto [loss, kl] = distillation_loss(*student_, *teacher_, batch, options_);
    record_metric("kl", kl);
    return loss;
  }

 private:
  DistillationOptions options_;
  std::shared_ptr<LanguageModel> student_;
  std::shared_ptr<LanguageModel> teacher_;
};

const RegisterObjective distill("distill",
                                [](Config& config) { return std::make_shared<Distill>(config); });

}  // namespace
}  // namespace lockstep::apps
