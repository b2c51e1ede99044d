#pragma once

#include <vector>

#include "zero/storage/state_buffer.hpp"

namespace lockstep::zero {

/// Terms of one size in one buffer on the compute device, and the factor with which each enters a
/// sum.
struct Terms {
  Array values;  // the first
  std::vector<float> factors = {1};
  int64_t stride = 0;  // the elements from one's start to the next one's
};

/// ((c0 f0 + c1 f1) + c2 f2) + ... in fp32. Each product is rounded on its own, so a first term can
/// be kept as it came, with its factor pending, and give the same bits.
class OrderedSum {
 public:
  explicit operator bool() const { return static_cast<bool>(values_); }
  const StateBuffer& values() const { return values_; }
  float pending_factor() const { return pending_factor_; }

  /// The terms' memory may be taken over. A new sum lives at `place`. Terms whose first factor is 0
  /// are left out, whatever they hold.
  void add(std::vector<Terms> terms, const Place& place, const char* name);
  /// this = this * factor + other * other_factor, after both pending factors.
  void add(OrderedSum other, float factor = 1, float other_factor = 1);

  /// Multiplies the sum by `factor`, which stays pending.
  void scale(float factor);
  void apply_pending_factor();

 private:
  StateBuffer values_;
  float pending_factor_ = 1;
};

}  // namespace lockstep::zero
