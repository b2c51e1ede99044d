#include "lockstep/nn/optimizers/rmsprop.hpp"

#include "autograd/tape/arrays.hpp"
#include "nn/optimizers/settings.hpp"

namespace lockstep {
namespace {

class RmsPropRule : public UpdateRule {
 public:
  explicit RmsPropRule(const RMSpropOptions& options) : options_(options) {
    check_setting("RMSprop", "alpha", options.alpha, 1);
    check_setting("RMSprop", "eps", options.eps);
    check_setting("RMSprop", "weight_decay", options.weight_decay);
    check_setting("RMSprop", "momentum", options.momentum);
  }

  std::vector<std::string> state_names() const override {
    std::vector<std::string> names = {"square_avg"};
    if (options_.momentum > 0) names.emplace_back("momentum_buffer");
    if (options_.centered) names.emplace_back("grad_avg");
    return names;
  }
  bool has_same_bits_on_host() const override { return true; }

  void apply(const Update& update) const override {
    kernels::RmsPropUpdate kernel{
        .gradient = acquire(update.unscaled_gradient),
        .weights = acquire(update.weights),
        .square_avg = acquire(update.state.at(0)),
        .formula = {.gradient = gradient_formula(update, options_.weight_decay),
                    .lr = static_cast<float>(update.lr),
                    .alpha = static_cast<float>(options_.alpha),
                    .one_minus_alpha = static_cast<float>(1 - options_.alpha),
                    .eps = static_cast<float>(options_.eps),
                    .momentum = static_cast<float>(options_.momentum)}};
    const int further = (options_.momentum > 0 ? 1 : 0) + (options_.centered ? 1 : 0);
    for (int i = 0; i < further; ++i) kernel.further[i] = acquire(update.state.at(i + 1));
    kernels::launch(update.weights.device(), kernel);
    mark_written(update.weights);
  }

 private:
  RMSpropOptions options_;
};

}  // namespace

std::shared_ptr<const UpdateRule> make_update_rule(const RMSpropOptions& options) {
  return std::make_shared<RmsPropRule>(options);
}

}  // namespace lockstep
