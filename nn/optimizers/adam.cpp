#include "lockstep/nn/optimizers/adam.hpp"

#include "autograd/tape/arrays.hpp"
#include "nn/optimizers/settings.hpp"
#include "runtime/portable_math.hpp"

namespace lockstep {
namespace {

class AdamRule : public UpdateRule {
 public:
  AdamRule(const AdamOptions& options, bool decoupled) : options_(options), decoupled_(decoupled) {
    const char* name = decoupled ? "AdamW" : "Adam";
    check_setting(name, "betas[0]", options.betas[0], 1);
    check_setting(name, "betas[1]", options.betas[1], 1);
    check_setting(name, "eps", options.eps);
    check_setting(name, "weight_decay", options.weight_decay);
  }

  std::vector<std::string> state_names() const override { return {"exp_avg", "exp_avg_sq"}; }

  bool has_same_bits_on_host() const override { return true; }
  void apply(const Update& update) const override {
    const kernels::AdamUpdate kernel{acquire(update.unscaled_gradient), acquire(update.weights),
                                     acquire(update.state.at(0)), acquire(update.state.at(1)),
                                     formula(update)};
    kernels::launch(update.weights.device(), kernel);
    mark_written(update.weights);
  }

 private:
  kernels::AdamFormula formula(const Update& update) const {
    const auto [beta1, beta2] = options_.betas;
    const auto step = static_cast<double>(update.step);
    return {.gradient = gradient_formula(update, decoupled_ ? 0 : options_.weight_decay),
            .one_minus_beta1 = static_cast<float>(1 - beta1),
            .beta2 = static_cast<float>(beta2),
            .one_minus_beta2 = static_cast<float>(1 - beta2),
            .step_size = static_cast<float>(update.lr / (1 - portable::pow(beta1, step))),
            .root_correction = static_cast<float>(1 / std::sqrt(1 - portable::pow(beta2, step))),
            .eps = static_cast<float>(options_.eps),
            .shrink = static_cast<float>(decoupled_ ? 1 - update.lr * options_.weight_decay : 1)};
  }

  AdamOptions options_;
  bool decoupled_;
};

}  // namespace

std::shared_ptr<const UpdateRule> make_update_rule(const AdamOptions& options) {
  return std::make_shared<AdamRule>(options, false);
}

std::shared_ptr<const UpdateRule> make_update_rule(const AdamWOptions& options) {
  return std::make_shared<AdamRule>(
      AdamOptions{options.lr, options.betas, options.eps, options.weight_decay}, true);
}

}  // namespace lockstep
