#include "lockstep/nn/optimizers/adafactor.hpp"

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "nn/optimizers/settings.hpp"
#include "runtime/portable_math.hpp"

namespace lockstep {
namespace {

class AdafactorRule : public UpdateRule {
 public:
  explicit AdafactorRule(const AdafactorOptions& options) : options_(options) {
    check_setting("Adafactor", "eps[0]", options.eps[0]);
    check_setting("Adafactor", "eps[1]", options.eps[1]);
    check_setting("Adafactor", "weight_decay", options.weight_decay);
    if (!(options.beta2_decay <= 0 && options.d >= 1)) {
      fail<InputError>("Adafactor: beta2_decay is {} and d is {}; use at most 0, and at least 1",
                       options.beta2_decay, options.d);
    }
  }

  std::vector<std::string> state_names() const override {
    return {"row_var", "col_var", "variance"};
  }
  bool needs_whole_parameters() const override { return true; }

  Shape state_shape(size_t index, const Shape& parameter) const override {
    const bool is_factored = parameter.size() >= 2;
    if (is_factored == (index == kWhole)) return {0};
    Shape shape = parameter;
    if (is_factored) shape[index == kRows ? -1 : -2] = 1;
    return shape;
  }

  void apply(const Update& update) const override {
    const Tensor& weights = update.weights;
    if (weights.numel() == 0) return;
    const auto step = static_cast<double>(update.step);
    const double root_count = std::sqrt(static_cast<double>(weights.numel()));
    const double least = options_.eps[0];

    const Tensor direction = update.gradient();
    const Tensor variance =
        new_variance(update.state, square(direction), portable::pow(step, options_.beta2_decay));
    direction.mul_(rsqrt(variance.clamp_(least * least, INFINITY)));

    // The norms stay on the device, so that nothing waits for it.
    const Tensor size = clamp(norm(weights) / root_count, options_.eps[1], INFINITY);
    const Tensor scale = size / clamp(norm(direction) / (root_count * options_.d), 1, INFINITY);
    if (options_.weight_decay != 0) weights.mul_(1 - update.lr * options_.weight_decay);
    weights.sub_(direction.mul_(scale), std::min(update.lr, 1 / std::sqrt(step)));
  }

 private:
  static constexpr size_t kRows = 0;
  static constexpr size_t kColumns = 1;
  static constexpr size_t kWhole = 2;

  /// Updates the state, and overwrites `squares` with the estimate for each element.
  Tensor new_variance(const std::vector<Tensor>& state, const Tensor& squares, double share) const {
    const auto blend = [&](size_t index, const Tensor& values) {
      return state.at(index).mul_(1 - share).add_(values, share);
    };
    if (squares.dim() < 2) return squares.copy_(blend(kWhole, squares));
    const Tensor rows = blend(kRows, squares.mean(-1, true));
    const Tensor columns = blend(kColumns, squares.mean(-2, true));
    const Tensor relative_rows = rows / clamp(rows.mean(-2, true), options_.eps[0], INFINITY);
    return squares.copy_(relative_rows).mul_(columns);
  }

  AdafactorOptions options_;
};

}  // namespace

std::shared_ptr<const UpdateRule> make_update_rule(const AdafactorOptions& options) {
  return std::make_shared<AdafactorRule>(options);
}

}  // namespace lockstep
