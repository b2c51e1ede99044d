#include "lockstep/nn/optimizer.hpp"

#include <unordered_map>
#include <unordered_set>

#include "autograd/tape/arrays.hpp"
#include "autograd/tape/generations.hpp"
#include "kernels/update/gradient_sums.hpp"
#include "lockstep/autograd/grad.hpp"
#include "nn/optimizers/settings.hpp"
#include "nn/optimizers/state_shapes.hpp"
#include "runtime/context.hpp"
#include "runtime/scoped_value.hpp"

namespace lockstep {
namespace {

Tensor contiguous_floats(const Tensor& tensor) {
  return tensor.detach().to(DType::float32).contiguous();
}

/// What the plain loop keeps for one parameter.
struct ParameterState {
  Tensor parameter;  // keeps the address that finds this entry from being reused
  std::vector<Tensor> tensors;
  int64_t step = 0;
};

void clear_state(const UpdateRule& rule, const Tensor& parameter, ParameterState& state) {
  const ScopedValue category(Context::current().label.category, Category::optimizer);
  state = {parameter, std::vector<Tensor>(rule.state_names().size())};
  for (size_t i = 0; i < state.tensors.size(); ++i) {
    const Shape shape = rule.needs_whole_parameters() ? rule.state_shape(i, parameter.shape())
                                                      : Shape{parameter.numel()};
    state.tensors[i] = zeros(shape, DType::float32, parameter.device());
  }
}

const UpdateRule& rule_for(const std::vector<ParamGroup>& groups, const Tensor& parameter) {
  for (const ParamGroup& group : groups) {
    for (const Tensor& held : group.parameters) {
      if (held.is_same(parameter)) return *group.rule;
    }
  }
  fail("optimizer: this tensor is in none of its groups; for an Engine's, use optimizer_state()");
}

void update_parameter(const ParamGroup& group, const Tensor& parameter, ParameterState& state) {
  const Shape shape =
      group.rule->needs_whole_parameters() ? parameter.shape() : Shape{parameter.numel()};
  if (state.step == 0) clear_state(*group.rule, parameter, state);
  const Tensor weights = contiguous_floats(parameter);
  group.rule->apply({.weights = weights.view(shape),
                     .state = state.tensors,
                     .step = state.step + 1,
                     .lr = group.lr,
                     .unscaled_gradient = contiguous_floats(parameter.grad()).view(shape)});
  ++state.step;
  if (array_of(weights).storage != array_of(parameter).storage) parameter.detach().copy_(weights);
}

}  // namespace

Tensor Update::gradient() const {
  Tensor result = empty_like(unscaled_gradient);
  Tensor values = unscaled_gradient;
  for (const float factor : gradient_factors) {
    if (factor == 1 && values.is_same(result)) continue;
    kernels::launch(
        result.device(),
        kernels::Fold{.result = acquire(result), .values = acquire(values), .factor = factor});
    values = result;
  }
  return result;
}

struct Optimizer::State {
  std::unordered_map<const TensorImpl*, ParameterState> by_parameter;
};

Optimizer::Optimizer(std::shared_ptr<const UpdateRule> rule, double lr)
    : Optimizer(ParamGroup{{}, std::move(rule), lr}) {
  takes_remaining_ = true;
}

Optimizer::Optimizer(ParamGroup group) : state_(std::make_shared<State>()) {
  add_param_group(std::move(group));
}

void Optimizer::add_param_group(ParamGroup group) {
  if (group.rule == nullptr) fail("optimizer: a parameter group has no update rule; give it one");
  check_setting("optimizer", "lr", group.lr);
  std::unordered_set<const TensorImpl*> held;
  for (const ParamGroup& other : groups_) {
    for (const Tensor& parameter : other.parameters) held.insert(parameter.impl().get());
  }
  for (size_t i = 0; i < group.parameters.size(); ++i) {
    const Tensor& parameter = group.parameters[i];
    if (!parameter.defined() || !parameter.is_leaf() || !is_floating(parameter.dtype())) {
      fail(
          "optimizer: parameter {} of group {} is not a floating-point leaf; pass a module's "
          "parameters, or tensors made with detach().requires_grad_()",
          i, groups_.size());
    }
    if (!held.insert(parameter.impl().get()).second) {
      fail(
          "optimizer: parameter {} of group {}, of shape {}, is listed twice and would be updated "
          "twice; list it once",
          i, groups_.size(), parameter.shape());
    }
  }
  groups_.push_back(std::move(group));
}

void Optimizer::step() {
  if (takes_remaining_) {
    fail(
        "optimizer: step() has no parameters to update; give this optimizer to an Engine, or make "
        "it with parameters, as in AdamW(model.parameters(), options)");
  }
  const NoGrad no_grad;
  for (const ParamGroup& group : groups_) {
    for (const Tensor& parameter : group.parameters) {
      if (!parameter.grad().defined()) continue;
      update_parameter(group, parameter, state_->by_parameter[parameter.impl().get()]);
    }
  }
  end_generation();
}

void Optimizer::zero_grad() {
  if (takes_remaining_) {
    fail("optimizer: zero_grad() has no parameters to clear; call it on the model or the Engine");
  }
  for (const ParamGroup& group : groups_) {
    for (const Tensor& parameter : group.parameters) parameter.zero_grad();
  }
}

void require_state_fits(const ParamState& state, const UpdateRule& rule, const Shape& parameter) {
  const std::vector<std::string> names =
      state.step > 0 ? rule.state_names() : std::vector<std::string>();
  if (state.step < 0 || state.tensors.size() != names.size()) {
    fail<InputError>(
        "the optimizer's state has {} tensors at step {}, but its rule keeps {}; give a state that "
        "the same rule made",
        state.tensors.size(), state.step, names.size());
  }
  for (size_t i = 0; i < names.size(); ++i) {
    const auto found = state.tensors.find(names[i]);
    const Shape shape = shape_of_state(rule, i, parameter);
    if (found != state.tensors.end() && found->second.shape() == shape) continue;
    fail<InputError>("the optimizer's state needs a tensor '{}' of shape {}; add it", names[i],
                     shape);
  }
}

ParamState Optimizer::state_of(const Tensor& parameter) const {
  const UpdateRule& rule = rule_for(groups_, parameter);
  const auto kept = state_->by_parameter.find(parameter.impl().get());
  if (kept == state_->by_parameter.end() || kept->second.step == 0) return {};
  ParamState state{kept->second.step};
  for (size_t i = 0; const std::string& name : rule.state_names()) {
    if (i == kept->second.tensors.size()) break;  // a rule may have grown since the last step
    state.tensors[name] =
        kept->second.tensors[i].clone().view(shape_of_state(rule, i, parameter.shape()));
    ++i;
  }
  return state;
}

void Optimizer::set_state(const Tensor& parameter, const ParamState& state) {
  const UpdateRule& rule = rule_for(groups_, parameter);
  require_state_fits(state, rule, parameter.shape());
  const NoGrad no_grad;
  ParameterState& kept = state_->by_parameter[parameter.impl().get()];
  clear_state(rule, parameter, kept);
  const std::vector<std::string> names = rule.state_names();
  for (size_t i = 0; i < state.tensors.size(); ++i) {
    kept.tensors[i].copy_(state.tensors.at(names[i]).reshape(kept.tensors[i].shape()));
  }
  kept.step = state.step;
}

double clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm) {
  if (!(max_norm >= 0)) fail("clip_grad_norm_: max_norm is {}; use 0 or more", max_norm);
  const NoGrad no_grad;
  std::vector<Tensor> gradients;
  for (const Tensor& parameter : parameters) {
    if (const Tensor gradient = parameter.grad(); gradient.defined()) gradients.push_back(gradient);
  }
  if (gradients.empty()) return 0;

  const Tensor bins = zeros({kernels::kNormBins}, DType::int64, gradients[0].device());
  for (const Tensor& gradient : gradients) {
    const Tensor values = contiguous_floats(gradient).to(bins.device());
    kernels::launch(bins.device(),
                    kernels::SumSquares{.values = acquire(values), .bins = acquire(bins)});
  }
  const double norm = kernels::norm_of_bins(bins.to_vector<int64_t>().data());
  const double factor = max_norm / (norm + 1e-6);  // as in PyTorch
  if (factor < 1) {
    for (const Tensor& gradient : gradients) gradient.mul_(factor);
  }
  return norm;
}

}  // namespace lockstep
