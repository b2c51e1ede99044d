// Compares cuda with the CPU, whose kernels have their own tests against independent references.
#pragma once

#include <functional>

#include "lockstep/autograd/grad.hpp"
#include "lockstep/runtime/random.hpp"
#include "runtime/philox.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing {

inline constexpr Tolerance kExactly{0, 0};

/// The error of fp32 sums of some thousand terms, or two roundings of a 16-bit type.
inline Tolerance tolerance_of(DType dtype) {
  if (dtype == DType::float32) return {2e-5, 5e-5};
  return dtype == DType::bfloat16 ? Tolerance{0x1p-6, 4e-3} : Tolerance{0x1p-9, 5e-4};
}

inline DType each_float_type() { return GENERATE(DType::float32, DType::bfloat16, DType::float16); }

/// `compute` makes its inputs on the default device. All runs on cuda must have the same bits.
inline void check_against_cpu(const std::function<Tensors()>& compute, Tolerance tolerance) {
  const auto seeded = [&] {
    manual_seed(7);
    return compute();
  };
  const Tensors expected = seeded();
  Tensors earlier;
  on_cuda([&] {
    const Tensors actual = seeded();
    for (size_t i = 0; i < actual.size(); ++i) {
      INFO("result " << i);
      CHECK(actual[i].device() == Device::cuda);
      CHECK(actual[i].dtype() == expected[i].dtype());
      check_close(actual[i], expected[i], tolerance);
      if (!earlier.empty()) CHECK(same_bits(actual[i], earlier[i]));
    }
    earlier = actual;
  });
}

inline Tensor leaf(const Shape& shape, uint64_t seed, DType dtype, float low = -1, float high = 1) {
  return random_tensor(shape, seed, low, high).to(dtype).requires_grad_();
}

/// int64 values from 0 to limit - 1.
inline Tensor random_indices(const Shape& shape, uint64_t seed, int64_t limit) {
  std::vector<int64_t> values(shape.numel());
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<int64_t>(mix(seed, i) % limit);
  return index_tensor(values, shape);
}

/// The output, then the gradients of the leaves from a random seed.
inline Tensors with_gradients(const Tensor& output, const Tensors& leaves) {
  output.backward(random_tensor(output.shape(), 99).to(output.dtype()));
  Tensors results{output.detach()};
  for (const Tensor& input : leaves) results.push_back(input.grad());
  return results;
}

/// The same values, contiguous but off any vector's alignment.
inline Tensor misaligned(const Tensor& x) {
  const NoGrad no_grad;
  return zeros({x.numel() + 1}, x.dtype()).narrow(0, 1, x.numel()).view(x.shape()).copy_(x);
}

}  // namespace lockstep::testing
