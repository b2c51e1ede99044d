// Products with a function's Jacobian and Hessian, as in torch.autograd.functional. They work under
// NoGrad too, and change no grad().
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

using TensorsToTensor = std::function<Tensor(const std::vector<Tensor>&)>;

struct FunctionalOptions {
  /// Return results that can be differentiated.
  bool create_graph = false;
};

/// What the function returned, and the product. It is zero where the output ignores an input.
template <class Product>
struct OutputAnd {
  Tensor output;
  Product product;
};

/// vᵀJ for each input. `v` has the output's shape.
OutputAnd<std::vector<Tensor>> vjp(const TensorsToTensor& function,
                                   const std::vector<Tensor>& inputs, const Tensor& v,
                                   const FunctionalOptions& options = {});

/// Jv: how the output changes along `v`, which has the inputs' shapes. It takes two backward
/// passes.
OutputAnd<Tensor> jvp(const TensorsToTensor& function, const std::vector<Tensor>& inputs,
                      const std::vector<Tensor>& v, const FunctionalOptions& options = {});

/// Hv for a function that returns a scalar: how each input's gradient changes along `v`.
OutputAnd<std::vector<Tensor>> hvp(const TensorsToTensor& function,
                                   const std::vector<Tensor>& inputs, const std::vector<Tensor>& v,
                                   const FunctionalOptions& options = {});

}  // namespace lockstep
