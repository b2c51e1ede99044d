#include "lockstep/nn/optimizers/adagrad.hpp"

#include "autograd/tape/arrays.hpp"
#include "nn/optimizers/settings.hpp"

namespace lockstep {
namespace {

class AdagradRule : public UpdateRule {
 public:
  explicit AdagradRule(const AdaGradOptions& options) : options_(options) {
    check_setting("Adagrad", "lr_decay", options.lr_decay);
    check_setting("Adagrad", "weight_decay", options.weight_decay);
    check_setting("Adagrad", "initial_accumulator_value", options.initial_accumulator_value);
    check_setting("Adagrad", "eps", options.eps);
  }

  std::vector<std::string> state_names() const override { return {"sum"}; }
  bool has_same_bits_on_host() const override { return true; }

  void apply(const Update& update) const override {
    const auto earlier = static_cast<double>(update.step - 1);
    const kernels::AdagradUpdate kernel{
        acquire(update.unscaled_gradient),
        acquire(update.weights),
        acquire(update.state.at(0)),
        {.gradient = gradient_formula(update, options_.weight_decay),
         .lr = static_cast<float>(update.lr / (1 + earlier * options_.lr_decay)),
         .eps = static_cast<float>(options_.eps),
         .first_sum = static_cast<float>(earlier == 0 ? options_.initial_accumulator_value : 0)}};
    kernels::launch(update.weights.device(), kernel);
    mark_written(update.weights);
  }

 private:
  AdaGradOptions options_;
};

}  // namespace

std::shared_ptr<const UpdateRule> make_update_rule(const AdaGradOptions& options) {
  return std::make_shared<AdagradRule>(options);
}

}  // namespace lockstep
