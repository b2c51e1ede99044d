// Compares a function and its gradients on cuda with the CPU's, relative to their largest element.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "lockstep/runtime/random.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::compared {

using Function = std::function<Tensor(const Tensors&)>;

// The result and each input's gradient.
inline Tensors evaluate(const Function& function, const std::vector<Shape>& shapes, DType dtype) {
  manual_seed(3);
  Tensors inputs;
  for (const Shape& shape : shapes) {
    inputs.push_back(random_tensor(shape, inputs.size()).to(dtype).requires_grad_());
  }
  const Tensor output = function(inputs);
  output.backward(random_tensor(output.shape(), 99).to(output.dtype()));
  Tensors results{output.detach()};
  for (const Tensor& input : inputs) results.push_back(input.grad());
  return results;
}

inline void compare_in(DType dtype, const Function& function, const std::vector<Shape>& shapes) {
  const Tensors expected = evaluate(function, shapes, dtype);
  const double share = dtype == DType::float32 ? 2e-5 : dtype == DType::float16 ? 3e-3 : 2e-2;
  Tensors first;
  const auto compare = [&] {
    const Tensors actual = evaluate(function, shapes, dtype);
    if (first.empty()) first = actual;
    for (size_t i = 0; i < actual.size(); ++i) {
      INFO(to_string(dtype) << ", result " << i << " for the shape " << to_string(shapes[0]));
      float largest = 0;
      for (const float value : expected[i].to_vector())
        largest = std::max(largest, std::abs(value));
      CHECK(actual[i].dtype() == expected[i].dtype());
      check_close(actual[i], expected[i], {0, share * largest});
      CHECK(same_bits(actual[i], first[i]));
    }
  };
  on_cuda(compare);
  if (cuda_is_emulated()) return;
  on_cuda(compare);  // a GPU has one order, so equal bits take a second run
}

inline void compare(const Function& function, const std::vector<Shape>& shapes) {
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    compare_in(dtype, function, shapes);
  }
}

// On a GPU, sizes at which the libraries choose their fast kernels, unless a checker watches.
inline int64_t sized(int64_t small, int64_t real) {
  return cuda_is_emulated() || std::getenv("LOCKSTEP_CUDA_UNCACHED") != nullptr ? small : real;
}

/// Sets a variable of the emulation for as long as it lives.
class Emulating {
 public:
  explicit Emulating(const char* variable, bool on = true) : variable_(variable) {
    if (on) setenv(variable, "1", 1);
  }
  ~Emulating() { unsetenv(variable_); }
  Emulating(const Emulating&) = delete;
  Emulating& operator=(const Emulating&) = delete;

 private:
  const char* variable_;
};

/// Runs the case once as Hopper and once as another GPU, or once on a real one.
#define ON_EACH_KIND_OF_GPU()                         \
  const Emulating ampere("LOCKSTEP_EMULATION_AMPERE", \
                         GENERATE(range(0, cuda_is_emulated() ? 2 : 1)) == 1)

}  // namespace lockstep::testing::compared
