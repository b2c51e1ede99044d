// The activation functions as modules, for use in a Sequential.
#pragma once

#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep {

template <Tensor (*kFunction)(const Tensor&)>
struct Activation : Module<Activation<kFunction>> {
  Tensor forward(const Tensor& x) { return kFunction(x); }
};

using ReLU = Activation<relu>;
using GELU = Activation<gelu>;
using GELUTanh = Activation<gelu_tanh>;
using SiLU = Activation<silu>;
using Sigmoid = Activation<sigmoid>;
using Tanh = Activation<tanh>;

struct LeakyReLU : Module<LeakyReLU> {
  explicit LeakyReLU(double negative_slope = 0.01) : negative_slope(negative_slope) {}
  Tensor forward(const Tensor& x) { return leaky_relu(x, negative_slope); }

  double negative_slope;
};

struct ELU : Module<ELU> {
  explicit ELU(double alpha = 1) : alpha(alpha) {}
  Tensor forward(const Tensor& x) { return elu(x, alpha); }

  double alpha;
};

struct Softplus : Module<Softplus> {
  explicit Softplus(double beta = 1) : beta(beta) {}
  Tensor forward(const Tensor& x) { return softplus(x, beta); }

  double beta;
};

}  // namespace lockstep
