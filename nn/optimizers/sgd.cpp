#include "lockstep/nn/optimizers/sgd.hpp"

#include "autograd/tape/arrays.hpp"
#include "nn/optimizers/settings.hpp"

namespace lockstep {
namespace {

class SgdRule : public UpdateRule {
 public:
  explicit SgdRule(const SGDOptions& options) : options_(options) {
    check_setting("SGD", "momentum", options.momentum);
    check_setting("SGD", "dampening", options.dampening);
    check_setting("SGD", "weight_decay", options.weight_decay);
    if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
      fail<InputError>("SGD: nesterov needs a momentum above 0 and no dampening, not {} and {}",
                       options.momentum, options.dampening);
    }
  }

  std::vector<std::string> state_names() const override {
    if (options_.momentum == 0) return {};
    return {"momentum_buffer"};
  }

  bool has_same_bits_on_host() const override { return true; }
  void apply(const Update& update) const override {
    const auto momentum = static_cast<float>(options_.momentum);
    const kernels::SgdUpdate kernel{
        acquire(update.unscaled_gradient),
        acquire(update.weights),
        acquire(options_.momentum == 0 ? Tensor() : update.state.at(0)),
        {.gradient = gradient_formula(update, options_.weight_decay),
         .lr = static_cast<float>(update.lr),
         .momentum = momentum,
         .intake = static_cast<float>(update.step == 1 ? 1 : 1 - options_.dampening),
         .along_gradient = options_.nesterov ? 1.0F : 0.0F,
         .along_buffer = options_.nesterov ? momentum : 1.0F}};
    kernels::launch(update.weights.device(), kernel);
    mark_written(update.weights);
  }

 private:
  SGDOptions options_;
};

}  // namespace

std::shared_ptr<const UpdateRule> make_update_rule(const SGDOptions& options) {
  return std::make_shared<SgdRule>(options);
}

}  // namespace lockstep
