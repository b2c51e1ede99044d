#include "tests/support/tensors.hpp"

#include <cmath>

#include "autograd/tape/arrays.hpp"
#include "lockstep/autograd/grad.hpp"
#include "runtime/philox.hpp"
#include "tests/support/catch.hpp"

namespace lockstep::testing {
namespace {

template <class T, class Agree>
std::string first_difference(const Tensor& actual, const Tensor& expected, const Agree& agree) {
  const std::vector<T> got = actual.to_vector<T>();
  const std::vector<T> wanted = expected.to_vector<T>();
  for (size_t i = 0; i < got.size(); ++i) {
    if (agree(got[i], wanted[i])) continue;
    return fmt::format("element {} of shape {} is {}, not {}", i, actual.shape(), got[i],
                       wanted[i]);
  }
  return "";
}

std::string describe_difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (!actual.defined()) return "the tensor is undefined";
  if (actual.shape() != expected.shape()) {
    return fmt::format("the shape is {}, not {}", actual.shape(), expected.shape());
  }
  if (!is_floating(actual.dtype()) && !is_floating(expected.dtype())) {
    return first_difference<int64_t>(actual, expected, std::equal_to<>());
  }
  return first_difference<float>(actual, expected, [&](double got, double wanted) {
    if (!std::isfinite(wanted)) return got == wanted || (std::isnan(got) && std::isnan(wanted));
    return std::abs(got - wanted) <= tolerance.atol + tolerance.rtol * std::abs(wanted);
  });
}

std::vector<std::byte> bytes_of(const Tensor& x) {
  const Array array = array_of(x.detach().contiguous());
  std::vector<std::byte> bytes(array.bytes());
  if (!bytes.empty()) array.download(bytes.data());
  return bytes;
}

}  // namespace

Tensor random_tensor(const Shape& shape, uint64_t seed, float low, float high) {
  std::vector<float> values(shape.numel());
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = low + (high - low) * to_unit_interval(static_cast<uint32_t>(mix(seed + 1, i)));
  }
  return tensor(values, shape);
}

Tensor strided_copy(const Tensor& x) {
  Shape strides = x.shape();
  int64_t extent = 2;
  for (int axis = 0; axis < x.dim(); ++axis) {
    strides[axis] = extent;
    extent = extent * x.size(axis) + 1;
  }
  const NoGrad no_grad;
  const Tensor memory = full({extent + 1}, 77, x.dtype(), x.device());
  return wrap({array_of(memory).storage, x.shape(), strides, 1, x.dtype()}).copy_(x);
}

void check_close(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  const std::string difference = describe_difference(actual, expected, tolerance);
  CHECK(difference == "");
}

void check_close(const Tensor& actual, const std::vector<float>& row_major, Tolerance tolerance) {
  REQUIRE(actual.defined());
  check_close(actual.detach().flatten(), tensor(row_major), tolerance);
}

bool same_bits(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && a.dtype() == b.dtype() && bytes_of(a) == bytes_of(b);
}

}  // namespace lockstep::testing
