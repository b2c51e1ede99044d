// Compares an op and its gradients with double-precision values, under every way the CPU can run.
#pragma once

#include <Eigen/Core>
#include <random>
#include <span>

#include "lockstep/autograd/grad.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"

namespace lockstep::testing {

using Doubles = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

inline Tensor normal_tensor(const Shape& shape, DType dtype, std::mt19937& random) {
  std::normal_distribution<float> normal;
  std::vector<float> values(shape.numel());
  for (float& value : values) value = normal(random);
  return tensor(values, shape).to(dtype);
}

/// One row for each run of the last axis.
inline Doubles doubles_of(const Tensor& x) {
  const std::vector<float> values = x.to_vector();
  Doubles result(x.numel() / x.size(-1), x.size(-1));
  std::copy(values.begin(), values.end(), result.data());
  return result;
}

/// `expected` holds the output, and then each input's gradient when the output's is `seed`. Errors
/// are measured against the largest expected value.
inline void check_against_reference(const std::function<Tensor()>& op,
                                    const std::vector<Tensor>& inputs, const Tensor& seed,
                                    const std::vector<Doubles>& expected) {
  const DType dtype = inputs[0].dtype();
  const double tolerance = dtype == DType::float32 ? 4e-6 : dtype == DType::float16 ? 2e-3 : 1.6e-2;
  for (const Tensor& input : inputs) input.requires_grad_();
  for_each_vector_target([&] {
    const std::vector<float> actual = same_on_any_threads([&] {
      const Tensor output = op();
      std::vector<float> all = output.to_vector();
      for (const Tensor& gradient : grad({output}, inputs, {.grad_outputs = {seed}})) {
        const std::vector<float> values = gradient.to_vector();
        all.insert(all.end(), values.begin(), values.end());
      }
      return all;
    });
    size_t next = 0;
    for (size_t part = 0; part < expected.size(); ++part) {
      REQUIRE(next + expected[part].size() <= actual.size());
      double largest = 0, error = 0;
      for (const double value : std::span(expected[part].data(), expected[part].size())) {
        const double difference = std::abs(actual[next++] - value);
        largest = std::max(largest, std::abs(value));
        error = std::isnan(difference) ? INFINITY : std::max(error, difference);
      }
      CAPTURE(part, to_string(dtype), largest);
      CHECK(error <= tolerance * (largest > 1e-12 ? largest : 1));
    }
    CHECK(next == actual.size());
  });
}

}  // namespace lockstep::testing
