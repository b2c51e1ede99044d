// A tensor's shape and values.
#include <algorithm>
#include <cmath>

#include "autograd/tape/tensor_impl.hpp"
#include "lockstep/autograd/grad.hpp"
#include "runtime/context.hpp"

namespace lockstep {
namespace {

std::string running_op_prefix() {
  const Label& label = Context::current().label;
  if (*label.op == '\0' && *label.module == '\0') return "";
  return describe(*label.op == '\0' ? "an op" : label.op, label.module) + ": ";
}

// Apart from their callers, so that those are small enough to be inlined.
[[noreturn, gnu::cold, gnu::noinline]] void fail_undefined() {
  fail("{}a tensor is undefined; it was never assigned, or is a grad() that no pass has reached",
       running_op_prefix());
}

[[noreturn, gnu::cold, gnu::noinline]] void fail_axis(int64_t axis, int dims) {
  fail("{}axis {} is out of range for {} axes; count from 0, or back from -1", running_op_prefix(),
       axis, dims);
}

template <class Stored>
std::vector<Stored> download_as(const Tensor& tensor, DType dtype) {
  const NoGrad no_grad;
  std::vector<Stored> values(tensor.numel());
  array_of(tensor.to(dtype).contiguous()).download(values.data());
  return values;
}

}  // namespace

TensorImpl& impl_of(const Tensor& tensor) {
  if (!tensor.defined()) fail_undefined();
  return *tensor.impl();
}

const Array& array_of(const Tensor& tensor) { return impl_of(tensor).array; }

Tensor wrap(Array array) {
  auto impl = std::make_shared<TensorImpl>();
  impl->array = std::move(array);
  return Tensor(std::move(impl));
}

int wrap_axis(int64_t axis, int dims) {
  if (axis < -dims || axis >= dims) fail_axis(axis, dims);
  return static_cast<int>(axis < 0 ? axis + dims : axis);
}

bool is_exclusive(const Tensor& tensor) {
  return tensor.impl().use_count() == 1 && tensor.impl()->array.is_exclusive();
}

bool has_nan(const Tensor& tensor) {
  if (!is_floating(tensor.dtype()) || tensor.device() == Device::meta) return false;
  return std::ranges::any_of(tensor.to_vector(), [](float value) { return std::isnan(value); });
}

const Shape& Tensor::shape() const { return array_of(*this).shape; }
const Shape& Tensor::strides() const { return array_of(*this).strides; }
int64_t Tensor::size(int axis) const { return shape()[wrap_axis(axis, dim())]; }
DType Tensor::dtype() const { return array_of(*this).dtype; }
Device Tensor::device() const { return array_of(*this).device(); }
bool Tensor::is_contiguous() const { return array_of(*this).is_contiguous(); }
Tensor::operator View() const { return impl_ ? acquire(impl_->array) : View(); }

template <class T>
std::vector<T> Tensor::to_vector() const {
  const auto converted = [](auto values) {
    if constexpr (std::is_same_v<decltype(values), std::vector<T>>) {
      return values;
    } else {
      return std::vector<T>(values.begin(), values.end());
    }
  };
  if (is_floating(dtype())) return converted(download_as<float>(*this, DType::float32));
  return converted(download_as<int64_t>(*this, DType::int64));
}

template <class T>
T Tensor::item() const {
  if (numel() != 1) {
    fail("item needs a tensor of one element, not of shape {}; reduce it or use to_vector()",
         shape());
  }
  return to_vector<T>()[0];
}

#define LOCKSTEP_READ_AS(T)                          \
  template std::vector<T> Tensor::to_vector() const; \
  template T Tensor::item() const;
LOCKSTEP_READ_AS(float)
LOCKSTEP_READ_AS(double)
LOCKSTEP_READ_AS(int64_t)
LOCKSTEP_READ_AS(int32_t)
LOCKSTEP_READ_AS(uint8_t)
LOCKSTEP_READ_AS(bool)

}  // namespace lockstep
