#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// A parameter's first values. Any range of them can be made alone, so each rank fills only its
/// shard, and the values do not depend on the number of ranks.
class Init {
 public:
  /// Writes the row-major elements [first, first + count) to host memory. `key` is the parameter's
  /// own random key.
  using Fill = std::function<void(float* values, int64_t first, int64_t count, uint64_t key)>;

  explicit Init(Fill fill) : fill_(std::move(fill)) {}
  static Init constant(double value);
  static Init normal(double mean, double std);
  static Init uniform(double low, double high);

  const Fill& fill() const { return fill_; }

 private:
  Fill fill_;
};

/// An fp32 leaf on the default device that requires a gradient. It draws its random key now, and
/// takes memory when it is first used.
Tensor make_parameter(const Shape& shape, const Init& init);

/// Gives a parameter other first values. If it has not been used yet, it still takes no memory.
void initialize(const Tensor& parameter, const Init& init);

}  // namespace lockstep
