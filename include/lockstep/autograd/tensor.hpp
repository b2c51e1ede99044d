#pragma once

#include <concepts>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <vector>

#include "lockstep/runtime/error.hpp"
#include "lockstep/runtime/view.hpp"

namespace lockstep {

struct TensorImpl;

struct BackwardOptions {
  /// Keep the saved tensors, so that the graph can be used again.
  bool retain_graph = false;
  /// Record the pass, so that the gradients can be differentiated. It implies `retain_graph`.
  bool create_graph = false;
};

/// A strided array that remembers how it was computed. Copies are handles to the same tensor, so
/// `const` guards the handle, not the values. Ops are free functions; see `ops/` beside this file.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(std::shared_ptr<TensorImpl> impl) : impl_(std::move(impl)) {}
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) = default;
  /// Assignment moves the handle, and changes no values.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & = default;
  void operator=(const Tensor&) && = delete;  // `x[i] = y` would do nothing; use x[i].copy_(y)

  bool defined() const { return impl_ != nullptr; }
  const Shape& shape() const;
  const Shape& strides() const;
  int64_t size(int axis) const;
  int dim() const { return shape().size(); }
  int64_t numel() const { return shape().numel(); }
  DType dtype() const;
  Device device() const;
  bool is_contiguous() const;

  /// For kernels. An undefined tensor gives an absent view, and a sharded parameter is gathered.
#ifdef LOCKSTEP_EXPLICIT_VIEWS  // the library's own code must name each such place
  explicit operator View() const;
#else
  operator View() const;
#endif

  /// The one element, or all in row-major order, converted to T.
  template <class T = float>
  T item() const;
  template <class T = float>
  std::vector<T> to_vector() const;

  // The graph.
  bool requires_grad() const;
  /// Leaves only. Each op reads the setting when it runs.
  const Tensor& requires_grad_(bool on = true) const;
  bool is_leaf() const;
  /// Undefined before the first backward pass and after zero_grad().
  Tensor grad() const;
  void zero_grad() const;
  /// Makes grad() available on a tensor that is no leaf.
  void retain_grad() const;
  /// Adds the gradient of this scalar to every leaf that it depends on.
  void backward(const BackwardOptions& options = {}) const;
  /// The same for any shape, starting from the gradient `seed`.
  void backward(const Tensor& seed, const BackwardOptions& options = {}) const;
  /// The same memory without the history.
  Tensor detach() const;
  /// `hook` sees this tensor's whole gradient in each pass, and returns a replacement or an
  /// undefined tensor. The result is for remove_hook().
  int register_hook(std::function<Tensor(const Tensor&)> hook) const;
  void remove_hook(int id) const;

  // Views: they share memory with this tensor. One size given to view or reshape may be -1.
  Tensor view(const Shape& shape) const;
  Tensor reshape(const Shape& shape) const;  // copies where no view can serve
  Tensor flatten(int first_axis = 0, int last_axis = -1) const;
  Tensor squeeze(int axis) const;
  Tensor unsqueeze(int axis) const;
  Tensor transpose(int a, int b) const;
  Tensor t() const { return transpose(0, 1); }
  Tensor permute(const Shape& axes) const;
  Tensor expand(const Shape& shape) const;
  Tensor narrow(int axis, int64_t start, int64_t length) const;
  /// As Python's [start:end:step] along `axis`.
  Tensor slice(int axis, int64_t start, int64_t end = INT64_MAX, int64_t step = 1) const;
  Tensor select(int axis, int64_t index) const;
  Tensor operator[](int64_t index) const { return select(0, index); }

  // Copies. All but clone() return this tensor where it already fits.
  Tensor clone() const;
  Tensor contiguous() const;
  Tensor to(DType dtype) const;
  Tensor to(Device device) const;

  Tensor sum() const;
  Tensor sum(const Shape& axes, bool keepdim = false) const;
  Tensor sum(int axis, bool keepdim = false) const { return sum(Shape{axis}, keepdim); }
  Tensor mean() const;
  Tensor mean(const Shape& axes, bool keepdim = false) const;
  Tensor mean(int axis, bool keepdim = false) const { return mean(Shape{axis}, keepdim); }

  // A number in the place of `keepdim` is most likely meant as a second axis.
#define LOCKSTEP_NOT_AN_AXIS \
  deprecated("this number is keepdim, not an axis: list axes as {2, 3}, or write true or false")
  template <std::signed_integral Number>
  [[LOCKSTEP_NOT_AN_AXIS]] Tensor sum(int axis, Number keepdim) const {
    return sum(axis, keepdim != 0);
  }
  template <std::signed_integral Number>
  [[LOCKSTEP_NOT_AN_AXIS]] Tensor mean(int axis, Number keepdim) const {
    return mean(axis, keepdim != 0);
  }
  template <std::signed_integral Number>
  [[LOCKSTEP_NOT_AN_AXIS]] friend Tensor sum(const Tensor& x, int axis, Number keepdim) {
    return x.sum(axis, keepdim != 0);
  }
  template <std::signed_integral Number>
  [[LOCKSTEP_NOT_AN_AXIS]] friend Tensor mean(const Tensor& x, int axis, Number keepdim) {
    return x.mean(axis, keepdim != 0);
  }
#undef LOCKSTEP_NOT_AN_AXIS

  // In place. The change is recorded, through views too. A graph that saved the old values then
  // refuses to run. These return the handle that they are called on, so keep a temporary's as a
  // Tensor, not as a reference.
  const Tensor& copy_(const Tensor& source) const;
  const Tensor& fill_(double value) const;
  const Tensor& zero_() const { return fill_(0); }
  const Tensor& add_(const Tensor& other, double alpha = 1) const;
  const Tensor& add_(double other) const;
  const Tensor& sub_(const Tensor& other, double alpha = 1) const { return add_(other, -alpha); }
  const Tensor& sub_(double other) const { return add_(-other); }
  const Tensor& mul_(const Tensor& other) const;
  const Tensor& mul_(double other) const;
  const Tensor& div_(const Tensor& other) const;
  const Tensor& div_(double other) const;
  const Tensor& clamp_(double low, double high) const;
  const Tensor& relu_() const;
  const Tensor& masked_fill_(const Tensor& mask, double value) const;

  /// Whether both are handles to one tensor.
  bool is_same(const Tensor& other) const { return impl_ == other.impl_; }
  /// Internal.
  const std::shared_ptr<TensorImpl>& impl() const { return impl_; }

 private:
  std::shared_ptr<TensorImpl> impl_;
};

/// New contiguous tensors. The values of `empty` are not set.
Tensor empty(const Shape& shape, DType dtype = DType::float32, Device device = default_device());
Tensor full(const Shape& shape, double value, DType dtype = DType::float32,
            Device device = default_device());
Tensor zeros(const Shape& shape, DType dtype = DType::float32, Device device = default_device());
Tensor ones(const Shape& shape, DType dtype = DType::float32, Device device = default_device());
Tensor empty_like(const Tensor& model);
Tensor full_like(const Tensor& model, double value);
Tensor zeros_like(const Tensor& model);
Tensor ones_like(const Tensor& model);

/// A copy of row-major values in host memory.
Tensor from_memory(const void* values, const Shape& shape, DType dtype,
                   Device device = default_device());
/// fp32 values, and int64 ones, as one axis or in the shape given.
Tensor tensor(const std::vector<float>& values);
Tensor tensor(const std::vector<float>& values, const Shape& shape);
Tensor index_tensor(const std::vector<int64_t>& values);
Tensor index_tensor(const std::vector<int64_t>& values, const Shape& shape);

std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Shape& shape);
std::ostream& operator<<(std::ostream& stream, DType dtype);
std::ostream& operator<<(std::ostream& stream, Device device);

}  // namespace lockstep
