#pragma once

#include "lockstep/autograd/tensor.hpp"
#include "zero/sharding/sharded_gradient.hpp"
#include "zero/sharding/unit.hpp"

namespace lockstep::zero {

/// One parameter of a sharded model: its tensor, this rank's part of its weights, and its gradient.
class Parameter {
 public:
  static constexpr int kNoGroup = -1;

  /// Its unit and its index there, which name it on all ranks.
  using Id = std::pair<int32_t, int32_t>;

  /// From now on the tensor reads `unit->weights[index]`.
  Parameter(std::string name, Tensor tensor, std::shared_ptr<Unit> unit, int index, int group,
            Range shard, ShardedGradient gradient);
  Parameter(const Parameter&) = delete;
  Parameter& operator=(const Parameter&) = delete;

  const std::string& name() const { return name_; }
  const Tensor& tensor() const { return tensor_; }
  int32_t unit() const { return unit_->id; }
  int32_t index_in_unit() const { return index_; }
  Id id() const { return {unit(), index_}; }
  /// In the optimizer; kNoGroup for a frozen parameter that it does not hold.
  int group() const { return group_; }
  /// The elements whose gradient this rank sums.
  Range shard() const { return shard_; }

  Weights& weights() { return unit_->weights[index_]; }
  const Weights& weights() const { return unit_->weights[index_]; }
  ShardedGradient& gradient() { return gradient_; }
  const ShardedGradient& gradient() const { return gradient_; }

 private:
  std::string name_;
  Tensor tensor_;
  std::shared_ptr<Unit> unit_;
  int index_;
  int group_;
  Range shard_;
  ShardedGradient gradient_;
};

/// Throws if a View keeps one of them gathered, where a change to its shards would not show.
void require_unviewed(const std::vector<Parameter*>& parameters);

}  // namespace lockstep::zero
