#pragma once

#include <array>
#include <map>

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// A run of one parameter's elements, to be updated in place. All tensors are contiguous fp32 on
/// one device, and have one axis unless the rule asks for whole parameters.
struct Update {
  Tensor weights;
  std::vector<Tensor> state;  // zeros before the first update
  int64_t step = 1;           // counts this parameter's updates, from 1
  double lr = 0;

  /// The gradient, normalised and clipped.
  Tensor gradient() const;

  /// For fused kernels: the gradient is `unscaled_gradient` times each factor in turn, rounded to
  /// fp32 each time.
  Tensor unscaled_gradient;
  std::array<float, 3> gradient_factors = {1, 1, 1};
};

/// The arithmetic of an optimizer, free of placement: an engine calls it on shards and chunks.
class UpdateRule {
 public:
  virtual ~UpdateRule() = default;
  /// The state tensors that each parameter has, such as "exp_avg", as checkpoints name them.
  virtual std::vector<std::string> state_names() const = 0;
  /// Whether the rule mixes the elements of a parameter, and so must see it whole and in shape.
  virtual bool needs_whole_parameters() const { return false; }
  /// Whether it gives the same bits on the CPU as on a GPU. Only then is offloaded state updated
  /// on the host; otherwise it visits the GPU piece by piece.
  virtual bool has_same_bits_on_host() const { return false; }
  virtual void apply(const Update& update) const = 0;
  /// The shape of the state tensor with that index. Only a rule that needs whole parameters is
  /// asked; for others it is the parameter's.
  virtual Shape state_shape(size_t /*index*/, const Shape& parameter) const { return parameter; }
  /// Whether that state must stay fp32 under Recipe::optimizer_state, as an average of weights
  /// must.
  virtual bool needs_exact_state(size_t /*index*/) const { return false; }
};

/// What an optimizer keeps for one parameter.
struct ParamState {
  int64_t step = 0;                       // its updates so far
  std::map<std::string, Tensor> tensors;  // by the rule's state names; none before an update
};

struct ParamGroup {
  std::vector<Tensor> parameters;
  std::shared_ptr<const UpdateRule> rule;
  double lr = 0;
};

/// Parameters in groups, each with a rule and a rate. Give it to an Engine, or call step() on it.
class Optimizer {
 public:
  /// For an Engine: the rule serves every parameter of the model that no added group holds.
  Optimizer(std::shared_ptr<const UpdateRule> rule, double lr);
  explicit Optimizer(ParamGroup group);

  void add_param_group(ParamGroup group);
  std::vector<ParamGroup>& param_groups() { return groups_; }
  const std::vector<ParamGroup>& param_groups() const { return groups_; }
  /// Whether the first group stands for all parameters that are in no other.
  bool takes_remaining_parameters() const { return takes_remaining_; }

  /// Updates every parameter that has a gradient.
  void step();
  void zero_grad();

  /// A copy of a parameter's state, and the way to put one back. For an Engine's, see
  /// zero/state.hpp.
  ParamState state_of(const Tensor& parameter) const;
  void set_state(const Tensor& parameter, const ParamState& state);

 private:
  struct State;

  std::vector<ParamGroup> groups_;
  bool takes_remaining_ = false;
  std::shared_ptr<State> state_;
};

/// An optimizer whose groups are described by `Options`, which has an `lr` and an overload of
/// make_update_rule(). It adds no state, so it may be passed by value as an Optimizer.
template <class Options>
class OptimizerWith : public Optimizer {
 public:
  /// For an Engine.
  explicit OptimizerWith(const Options& options = {})
      : Optimizer(make_update_rule(options), options.lr) {}
  // A template, so that it yields to the one above: GCC 12 lets `{.lr = 1}` match a vector too.
  template <class = void>
  explicit OptimizerWith(std::vector<Tensor> parameters, const Options& options = {})
      : Optimizer(ParamGroup{std::move(parameters), make_update_rule(options), options.lr}) {}

  using Optimizer::add_param_group;
  /// Options left out take their defaults, not the first group's values.
  void add_param_group(std::vector<Tensor> parameters, const Options& options) {
    add_param_group({std::move(parameters), make_update_rule(options), options.lr});
  }
};

/// For the plain loop: scales the gradients so that their joint norm is at most `max_norm`, and
/// returns the norm that they had, or infinity if it was not finite.
double clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm);

}  // namespace lockstep
