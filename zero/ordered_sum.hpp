#pragma once

#include "zero/shelf.hpp"

namespace lockstep::zero {

/// A flat array on the compute device, and the factor with which it enters a sum.
struct Term {
  Array values;
  float factor = 1;
};

/// ((c0 f0 + c1 f1) + c2 f2) + ... in fp32. Each product is rounded on its own, so a first term can
/// be kept as it came, with its factor pending, and give the same bits.
class OrderedSum {
 public:
  explicit operator bool() const { return static_cast<bool>(values_); }
  const Shelf& values() const { return values_; }
  float pending_factor() const { return pending_factor_; }

  /// The terms' memory may be taken over. A new sum lives at `place`.
  void add(std::vector<Term> terms, const Place& place, const char* name);
  void add(Term term, const Place& place, const char* name);
  /// this = this * factor + other * other_factor, after both pending factors.
  void add(OrderedSum other, float factor = 1, float other_factor = 1);

  /// Multiplies the values by the pending factor.
  void settle();

 private:
  void add_piecewise(const Term& term);

  Shelf values_;
  float pending_factor_ = 1;
};

}  // namespace lockstep::zero
