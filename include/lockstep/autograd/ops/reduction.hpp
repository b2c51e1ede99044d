// Reductions. `x.sum()` and `x.mean()` are methods of Tensor.
#pragma once

#include "lockstep/autograd/ops/selection.hpp"
#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// One axis, a list of them such as {0, 2}, or by default all.
class Axes {
 public:
  Axes() = default;
  Axes(int axis) : list_(Shape{axis}) {}
  Axes(const Shape& axes) : list_(axes) {}
  Axes(std::initializer_list<int64_t> axes) : list_(axes) {}

  /// The list, as it applies to `x`.
  Shape of(const Tensor& x) const;

 private:
  std::optional<Shape> list_;
};

/// Integers and bools are summed in int64.
Tensor sum(const Tensor& x, const Axes& axes = {}, bool keepdim = false);
Tensor mean(const Tensor& x, const Axes& axes = {}, bool keepdim = false);
Tensor cumsum(const Tensor& x, int axis);

/// NaN wins. Ties share the gradient evenly.
Tensor amax(const Tensor& x, const Axes& axes = {}, bool keepdim = false);
Tensor amin(const Tensor& x, const Axes& axes = {}, bool keepdim = false);
inline Tensor max(const Tensor& x) { return amax(x); }
inline Tensor min(const Tensor& x) { return amin(x); }

/// Of tied elements the first is taken, and it alone gets the gradient.
Selection max(const Tensor& x, int axis, bool keepdim = false);
Selection min(const Tensor& x, int axis, bool keepdim = false);
/// Without an axis, the index counts all elements in row-major order.
Tensor argmax(const Tensor& x, std::optional<int> axis = {}, bool keepdim = false);
Tensor argmin(const Tensor& x, std::optional<int> axis = {}, bool keepdim = false);

/// Whether any or all elements are not zero, as a bool tensor.
Tensor any(const Tensor& x, const Axes& axes = {}, bool keepdim = false);
Tensor all(const Tensor& x, const Axes& axes = {}, bool keepdim = false);

struct VarianceOptions {
  /// The sum of squares is divided by the count less this.
  double correction = 1;
  bool keepdim = false;
};

Tensor var(const Tensor& x, const Axes& axes = {}, const VarianceOptions& options = {});
/// PyTorch's `std`.
Tensor stddev(const Tensor& x, const Axes& axes = {}, const VarianceOptions& options = {});

/// The vector norm of order p > 0, which may be infinite. Its gradient at zero is zero.
Tensor norm(const Tensor& x, double p = 2, const Axes& axes = {}, bool keepdim = false);
Tensor logsumexp(const Tensor& x, const Axes& axes = {}, bool keepdim = false);

}  // namespace lockstep
