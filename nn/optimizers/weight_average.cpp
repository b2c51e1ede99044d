#include "lockstep/nn/optimizers/weight_average.hpp"

#include <algorithm>

#include "autograd/tape/arrays.hpp"
#include "nn/optimizers/settings.hpp"

namespace lockstep {
namespace {

class AveragingRule : public UpdateRule {
 public:
  AveragingRule(std::shared_ptr<const UpdateRule> inner, const WeightAverageOptions& options)
      : inner_(std::move(inner)), options_(options), index_(inner_->state_names().size()) {}

  std::vector<std::string> state_names() const override {
    std::vector<std::string> names = inner_->state_names();
    names.emplace_back(kWeightAverageState);
    return names;
  }
  Shape state_shape(size_t index, const Shape& parameter) const override {
    return index == index_ ? parameter : inner_->state_shape(index, parameter);
  }
  bool needs_exact_state(size_t index) const override {
    return index == index_ || inner_->needs_exact_state(index);
  }
  bool needs_whole_parameters() const override { return inner_->needs_whole_parameters(); }
  bool has_same_bits_on_host() const override { return inner_->has_same_bits_on_host(); }

  void apply(const Update& update) const override {
    if (update.state.size() <= index_) {
      fail("the optimizer had taken steps without a weight average; add it before the first");
    }
    Update inner = update;
    inner.state.pop_back();
    inner_->apply(inner);
    const kernels::AverageUpdate kernel{acquire(update.weights),
                                        acquire(update.state.back()),
                                        {static_cast<float>(1 - decay(update.step))}};
    kernels::launch(update.weights.device(), kernel);
  }

 private:
  double decay(int64_t step) const {
    if (step == 1) return 0;
    const auto n = static_cast<double>(step);
    return options_.warmup ? std::min(options_.decay, n / (n + 9)) : options_.decay;
  }

  std::shared_ptr<const UpdateRule> inner_;
  WeightAverageOptions options_;
  size_t index_;  // of the average among the states
};

}  // namespace

Optimizer with_weight_average(Optimizer optimizer, const WeightAverageOptions& options) {
  check_setting("with_weight_average", "decay", options.decay, 1);
  for (ParamGroup& group : optimizer.param_groups()) {
    if (std::ranges::count(group.rule->state_names(), kWeightAverageState) > 0) {
      fail<InputError>("with_weight_average: the optimizer has an average already; add only one");
    }
    group.rule = std::make_shared<AveragingRule>(group.rule, options);
  }
  return optimizer;
}

}  // namespace lockstep
