#include "lockstep/nn/optimizers/lamb.hpp"

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "nn/optimizers/settings.hpp"
#include "runtime/portable_math.hpp"

namespace lockstep {
namespace {

class LambRule : public UpdateRule {
 public:
  explicit LambRule(const LambOptions& options) : options_(options) {
    check_setting("Lamb", "betas[0]", options.betas[0], 1);
    check_setting("Lamb", "betas[1]", options.betas[1], 1);
    check_setting("Lamb", "eps", options.eps);
    check_setting("Lamb", "weight_decay", options.weight_decay);
    check_setting("Lamb", "min_coeff", options.min_coeff);
    if (!(options.max_coeff >= options.min_coeff)) {
      fail<InputError>("Lamb: max_coeff is {}; use at least min_coeff, which is {}",
                       options.max_coeff, options.min_coeff);
    }
  }

  std::vector<std::string> state_names() const override { return {"exp_avg", "exp_avg_sq"}; }
  bool needs_whole_parameters() const override { return true; }

  void apply(const Update& update) const override {
    const Tensor& weights = update.weights;
    if (weights.numel() == 0) return;
    const auto [beta1, beta2] = options_.betas;
    Tensor direction = update.gradient();
    const Tensor& mean = update.state.at(0).mul_(beta1).add_(direction, 1 - beta1);
    const Tensor& squares =
        update.state.at(1).mul_(beta2).add_(direction.mul_(direction), 1 - beta2);
    direction.copy_(mean).div_(sqrt(squares).add_(options_.eps));
    if (options_.weight_decay != 0) direction.add_(weights, options_.weight_decay);

    // The norms stay on the device, so that nothing waits for it.
    const Tensor size = norm(weights);
    const Tensor length = norm(direction);
    const Tensor has_no_ratio = minimum(size, length) == 0;
    const Tensor ratio =
        where(has_no_ratio, 1, clamp(size / length, options_.min_coeff, options_.max_coeff));
    weights.sub_(direction.mul_(ratio), update.lr * correction(update.step));
  }

 private:
  double correction(int64_t step) const {
    if (!options_.bias_correction) return 1;
    const auto [beta1, beta2] = options_.betas;
    const auto n = static_cast<double>(step);
    return std::sqrt(1 - portable::pow(beta2, n)) / (1 - portable::pow(beta1, n));
  }

  LambOptions options_;
};

}  // namespace

std::shared_ptr<const UpdateRule> make_update_rule(const LambOptions& options) {
  return std::make_shared<LambRule>(options);
}

}  // namespace lockstep
