#include "lockstep/autograd/gradcheck.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "lockstep/autograd/grad.hpp"
#include "runtime/context.hpp"
#include "runtime/fail.hpp"
#include "runtime/portable_math.hpp"
#include "runtime/scoped_value.hpp"

namespace lockstep {
namespace {

using Tensors = std::vector<Tensor>;

Shape coordinates(int64_t index, Shape shape) {
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    const int64_t size = std::exchange(shape[axis], index % shape[axis]);
    index /= size;
  }
  return shape;
}

Tensor shaped_like(const Tensor& model, const std::vector<float>& values) {
  return from_memory(values.data(), model.shape(), DType::float32, model.device());
}

void overwrite(const Tensor& target, const std::vector<float>& values) {
  const NoGrad no_grad;
  target.copy_(shaped_like(target, values));
}

/// Compares the two Jacobians of one function.
struct Checker {
  const char* name;
  CheckedFunction function;
  const Tensors& inputs;
  const GradcheckOptions& options;
  bool create_graph = false;
  std::string output_name = "the output";
  bool last_input_is_seed = false;

  Tensor call() const {
    const GradMode recording(true);
    RandomState& random = Context::current().random;
    const ScopedValue same_draws(random, random);
    return function(inputs);
  }

  void require_float32(const Tensor& tensor, const std::string& what) const {
    if (tensor.dtype() == DType::float32) return;
    fail("{}: {} is {}, which is too coarse for differences; use fp32", name, what, tensor.dtype());
  }

  std::string input_name(size_t input) const {
    if (last_input_is_seed && input + 1 == inputs.size()) return "the output's gradient";
    return fmt::format("input {}", input);
  }

  /// One row for each element of the output.
  std::vector<std::vector<float>> analytical(const Tensor& output, const Tensor& input) const {
    std::vector rows(output.numel(), std::vector<float>(input.numel()));
    for (int64_t row = 0; row < output.numel() && output.requires_grad(); ++row) {
      std::vector<float> seed(output.numel());
      seed[row] = 1;
      const Tensor gradient = grad(output, input,
                                   {.grad_outputs = {shaped_like(output, seed)},
                                    .retain_graph = true,
                                    .create_graph = create_graph,
                                    .allow_unused = true});
      if (gradient.defined()) rows[row] = gradient.to_vector();
    }
    return rows;
  }

  struct Estimate {
    double slope;
    double noise;
  };

  /// The derivative of each element of the output by one element of `input`.
  std::vector<Estimate> numerical(const Tensor& input, int64_t element, double step) const {
    const std::vector<float> original = input.to_vector();
    step *= std::max(1.0F, std::abs(original[element]));
    std::vector<float> outputs[4];
    float points[4];
    try {
      for (int i = 0; const double steps : {-1.0, 1.0, -0.5, 0.5}) {
        std::vector<float> moved = original;
        points[i] = moved[element] += static_cast<float>(steps * step);
        overwrite(input, moved);
        outputs[i++] = call().to_vector();
      }
    } catch (...) {
      overwrite(input, original);
      throw;
    }
    overwrite(input, original);

    std::vector<Estimate> estimates;
    for (size_t row = 0; row < outputs[0].size(); ++row) {
      const double wide = (double{outputs[1][row]} - outputs[0][row]) / (points[1] - points[0]);
      const double narrow = (double{outputs[3][row]} - outputs[2][row]) / (points[3] - points[2]);
      const double size = std::max(std::abs(outputs[0][row]), std::abs(outputs[1][row]));
      estimates.push_back(
          {(4 * narrow - wide) / 3, 4 * std::numeric_limits<float>::epsilon() * size / step});
    }
    return estimates;
  }

  bool agree(double analytical, Estimate numerical) const {
    return std::isfinite(numerical.slope) &&
           std::abs(analytical - numerical.slope) <=
               options.atol + options.rtol * std::abs(numerical.slope) + numerical.noise;
  }

  void check_input(size_t index) const {
    constexpr int kSteps = 3;
    const Tensor& input = inputs[index];
    require_float32(input, input_name(index));
    const Tensor output = call();
    require_float32(output, output_name);
    const auto rows = analytical(output, input);
    for (int64_t element = 0; element < input.numel(); ++element) {
      std::vector<Estimate> tries[kSteps];
      for (int64_t row = 0; row < output.numel(); ++row) {
        bool agreed = false;
        for (int i = 0; i < kSteps && !agreed; ++i) {
          if (tries[i].empty()) tries[i] = numerical(input, element, options.step / (1 << 3 * i));
          agreed = agree(rows[row][element], tries[i][row]);
        }
        if (agreed) continue;
        fail(
            "{}: the derivative of {} at {} by {} at {} is {:.6g} by the backward pass, but {:.6g} "
            "by differences; correct the rule, or move the input away from a jump or a kink",
            name, output_name, coordinates(row, output.shape()), input_name(index),
            coordinates(element, input.shape()), rows[row][element], tries[0][row].slope);
      }
    }
  }

  void run() const {
    bool checked = false;
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (!inputs[index].defined() || !inputs[index].requires_grad()) continue;
      check_input(index);
      checked = true;
    }
    if (!checked) fail("{}: no input requires a gradient; call requires_grad_() on some", name);
  }
};

}  // namespace

void gradcheck(const CheckedFunction& function, const Tensors& inputs,
               const GradcheckOptions& options) {
  Checker{"gradcheck", function, inputs, options}.run();
}

void gradgradcheck(const CheckedFunction& function, const Tensors& inputs,
                   const GradcheckOptions& options) {
  const Checker first_order{"gradgradcheck", function, inputs, options, true};
  first_order.run();

  const Tensor output = first_order.call();
  if (!output.requires_grad()) return;
  std::vector<float> weights(output.numel());
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = portable::cos(static_cast<float>(i + 1));
  const Tensor seed = shaped_like(output, weights).requires_grad_();
  Tensors with_seed = inputs;
  with_seed.push_back(seed);

  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& input = inputs[index];
    if (!input.defined() || !input.requires_grad()) continue;
    const auto gradient = [&](const Tensors&) {
      const Tensor result =
          grad(function(inputs), input,
               {.grad_outputs = {seed}, .create_graph = true, .allow_unused = true});
      return result.defined() ? result : zeros_like(input);
    };
    const std::string gradient_name = fmt::format("the gradient of input {}", index);
    Checker{"gradgradcheck", gradient, with_seed, options, false, gradient_name, true}.run();
  }
}

}  // namespace lockstep
