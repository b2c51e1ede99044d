#pragma once

#include "zero/storage/ordered_sum.hpp"

namespace lockstep::zero {

/// This rank's shard of one parameter's gradient. Whether there is one is the same on all ranks.
class ShardedGradient {
 public:
  ShardedGradient(Place place, DType reduce_dtype, const char* name)
      : place_(std::move(place)), reduce_dtype_(reduce_dtype), name_(name) {}

  explicit operator bool() const { return static_cast<bool>(sum_); }
  /// The gradient is these values times one factor, rounded, and then times the other.
  const StateBuffer& values() const { return sum_.values(); }
  float pending_factor() const { return sum_.pending_factor(); }
  float normaliser() const { return normaliser_; }
  /// The type of contributions on their way here.
  DType reduce_dtype() const { return reduce_dtype_; }

  /// Adds this rank's shard of contributions to the accumulator of a backward pass.
  void accumulate(int pass, std::vector<Terms> terms);
  bool has_accumulators() const { return !accumulators_.empty(); }
  /// Ends a loop: adds the accumulators from `first_pass` on, times `factor`, to the gradient.
  void close_accumulators(int first_pass, float factor);
  void discard_accumulators() { accumulators_.clear(); }
  void clear();

 private:
  Place place_;
  DType reduce_dtype_;
  const char* name_;
  std::vector<OrderedSum> accumulators_;  // one for each backward pass of a micro-batch
  OrderedSum sum_;
  float normaliser_ = 1;
};

}  // namespace lockstep::zero
