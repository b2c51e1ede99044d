#include "lockstep/autograd/ops/activation.hpp"

#include <numbers>

#include "autograd/ops/gelu.hpp"
#include "autograd/ops/unary.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/math.hpp"

namespace lockstep {
namespace {

using enum UnaryOp::Saves;
using In = const Tensor&;
using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

Tensor gelu_gradient(In g, In x, double) {
  const Tensor density = exp(square(x) * -0.5) * (inv_sqrtpi / sqrt2);
  const Tensor cumulative = (erf(x / sqrt2) + 1) * 0.5;
  return g * (cumulative + x * density);
}

Tensor gelu_tanh_rule(In g, In x, double) { return gelu_tanh_gradient(g, x); }

Tensor silu_gradient(In g, In x, double) {
  const Tensor gate = sigmoid(x);
  const Tensor growth = x * (1 - gate) + 1;
  return g * gate * growth;
}

Tensor elu_gradient(In g, In x, double alpha) {
  const Tensor positive = x > 0;
  return where(positive, g, g * exp(where(positive, 0, x)) * alpha);
}

constexpr UnaryOp kRelu{"relu", Formula::maximum, output,
                        [](In g, In y, double) { return where(y > 0, g, 0); },
                        Formula::where_positive};
constexpr UnaryOp kLeakyRelu{"leaky_relu", Formula::leaky_relu, input,
                             [](In g, In x, double slope) { return where(x > 0, g, g * slope); },
                             Formula::leaky_relu_backward};
constexpr UnaryOp kElu{"elu", Formula::elu, input, elu_gradient, Formula::elu_backward};
constexpr UnaryOp kGelu{"gelu", Formula::gelu, input, gelu_gradient, Formula::gelu_backward};
constexpr UnaryOp kGeluTanh{"gelu_tanh", Formula::gelu_tanh, input, gelu_tanh_rule,
                            Formula::gelu_tanh_backward};
constexpr UnaryOp kSilu{"silu", Formula::silu, input, silu_gradient, Formula::silu_backward};
constexpr UnaryOp kSigmoid{"sigmoid", Formula::sigmoid, output,
                           [](In g, In y, double) { return g * (1 - y) * y; },
                           Formula::sigmoid_backward};
constexpr UnaryOp kSoftplus{"softplus", Formula::softplus, input,
                            [](In g, In x, double beta) { return g * sigmoid(x * beta); },
                            Formula::softplus_backward};

}  // namespace

Tensor gelu_tanh_gradient(const Tensor& grad, const Tensor& x) {
  constexpr double kScale = 2 * sqrt2 * inv_sqrtpi;
  constexpr double kCubic = 0.044715;
  const Tensor squared = square(x);
  const Tensor gate = sigmoid(x * (squared * (kScale * kCubic) + kScale));
  const Tensor slope = squared * (3 * kScale * kCubic) + kScale;
  const Tensor closed = 1 - gate;
  return grad * (gate + x * gate * closed * slope);
}

Tensor relu(const Tensor& x) { return kRelu(x, 0); }
Tensor leaky_relu(const Tensor& x, double negative_slope) { return kLeakyRelu(x, negative_slope); }
Tensor elu(const Tensor& x, double alpha) { return kElu(x, alpha); }
Tensor gelu(const Tensor& x) { return kGelu(x); }
Tensor gelu_tanh(const Tensor& x) { return kGeluTanh(x); }
Tensor silu(const Tensor& x) { return kSilu(x); }
Tensor sigmoid(const Tensor& x) { return kSigmoid(x); }

Tensor softplus(const Tensor& x, double beta) {
  if (beta == 0) fail_op(Op("softplus", {}), "beta is 0, but the result is divided by it");
  return kSoftplus(x, beta);
}

}  // namespace lockstep
