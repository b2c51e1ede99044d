// Checks an op's CPU kernels, forward and backward, against values worked out in double precision.
#pragma once

#include <cmath>
#include <random>

#include "lockstep/autograd/grad.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"

namespace lockstep::testing {

using Doubles = std::vector<double>;

/// Values that every floating-point type holds exactly, so that one reference serves all three.
inline Tensor coarse_random(const Shape& shape, std::mt19937& random) {
  std::vector<float> values(shape.numel());
  for (float& value : values)
    value = static_cast<float>(static_cast<int>(random() % 255) - 127) / 64;
  return tensor(values, shape);
}

inline Doubles doubles_of(const Tensor& tensor) {
  const std::vector<float> values = tensor.to_vector();
  return {values.begin(), values.end()};
}

/// Runs `op`, a function of `leaves`, on several thread counts. `expected` is the output, and then
/// each leaf's gradient when the output's is `seed`. Errors count against the largest value.
inline void check_results(const std::function<Tensor()>& op, const std::vector<Tensor>& leaves,
                          const Tensor& seed, const std::vector<Doubles>& expected,
                          double tolerance) {
  INFO(to_string(leaves[0].dtype()));
  for (const Tensor& leaf : leaves) leaf.requires_grad_();
  const std::vector<float> actual = same_on_any_threads([&] {
    const Tensor output = op();
    std::vector<float> all = output.to_vector();
    for (const Tensor& each : grad({output}, leaves, {.grad_outputs = {seed.to(output.dtype())}})) {
      const std::vector<float> values = each.to_vector();
      all.insert(all.end(), values.begin(), values.end());
    }
    return all;
  });
  size_t next = 0;
  for (const Doubles& wanted : expected) {
    INFO("result " << &wanted - expected.data());
    REQUIRE(next + wanted.size() <= actual.size());
    double scale = 0.01;
    double worst = 0;
    for (double value : wanted) {
      const double error = std::abs(actual[next++] - value);
      scale = std::max(scale, std::abs(value));
      if (std::isnan(error) || error > worst) worst = error;
    }
    REQUIRE(worst <= tolerance * scale);
  }
  REQUIRE(next == actual.size());
}

/// The same for every type, from one reference.
inline void check_kernels(const std::function<Tensor(const std::vector<Tensor>&)>& op,
                          const std::vector<Tensor>& inputs, const Tensor& seed,
                          const std::vector<Doubles>& expected) {
  const auto check = [&](DType dtype, double tolerance) {
    std::vector<Tensor> leaves;
    for (const Tensor& input : inputs) leaves.push_back(input.to(dtype).detach());
    check_results([&] { return op(leaves); }, leaves, seed, expected, tolerance);
  };
  for_each_vector_target([&] { check(DType::float32, 1e-5); });
  check(DType::bfloat16, 2e-2);
  check(DType::float16, 3e-3);
}

}  // namespace lockstep::testing
