#pragma once

#include <deque>

#include "lockstep/nn/module.hpp"
#include "lockstep/nn/optimizer.hpp"
#include "zero/sharding/parameter.hpp"

namespace lockstep::zero {

/// A model cut into units, with this rank's part of each.
class ShardedModel {
 public:
  /// Takes over the parameters that `optimizer` trains, and the frozen ones. Those that it takes
  /// without having listed them are added to its first group. All ranks call it together.
  ShardedModel(ModuleBase& module, Optimizer& optimizer, const Recipe& recipe, Layout layout,
               Places places, UnitSource& source);
  ShardedModel(const ShardedModel&) = delete;
  ShardedModel& operator=(const ShardedModel&) = delete;

  ModuleBase& module() const { return module_; }
  const Layout& layout() const { return layout_; }
  const Places& places() const { return places_; }
  int ranks() const { return ranks_; }
  /// As Unit::shard_group.
  int shard_group() const { return shard_group_; }

  /// In the model's order.
  const std::vector<Parameter*>& parameters() const { return parameters_; }
  std::vector<Parameter*> parameters_with_gradients() const;
  bool has_gradients() const;
  const std::vector<NamedTensor>& buffers() const { return buffers_; }

 private:
  Weights make_weights(const std::string& name, const Tensor& tensor, const Partition& partition,
                       DType precision) const;

  ModuleBase& module_;
  Layout layout_;
  Places places_;
  int rank_;
  int ranks_;
  int shard_group_;
  std::deque<Parameter> owned_;
  std::vector<Parameter*> parameters_;
  std::vector<NamedTensor> buffers_;
};

}  // namespace lockstep::zero
