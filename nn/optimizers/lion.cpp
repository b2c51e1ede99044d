#include "lockstep/nn/optimizers/lion.hpp"

#include "autograd/tape/arrays.hpp"
#include "nn/optimizers/settings.hpp"

namespace lockstep {
namespace {

class LionRule : public UpdateRule {
 public:
  explicit LionRule(const LionOptions& options) : options_(options) {
    check_setting("Lion", "betas[0]", options.betas[0], 1);
    check_setting("Lion", "betas[1]", options.betas[1], 1);
    check_setting("Lion", "weight_decay", options.weight_decay);
  }

  std::vector<std::string> state_names() const override { return {"exp_avg"}; }
  bool has_same_bits_on_host() const override { return true; }

  void apply(const Update& update) const override {
    const kernels::LionUpdate kernel{
        acquire(update.unscaled_gradient),
        acquire(update.weights),
        acquire(update.state.at(0)),
        {.gradient = gradient_formula(update, 0),
         .lr = static_cast<float>(update.lr),
         .one_minus_beta1 = static_cast<float>(1 - options_.betas[0]),
         .one_minus_beta2 = static_cast<float>(1 - options_.betas[1]),
         .shrink = static_cast<float>(1 - update.lr * options_.weight_decay)}};
    kernels::launch(update.weights.device(), kernel);
    mark_written(update.weights);
  }

 private:
  LionOptions options_;
};

}  // namespace

std::shared_ptr<const UpdateRule> make_update_rule(const LionOptions& options) {
  return std::make_shared<LionRule>(options);
}

}  // namespace lockstep
