#include "lockstep/autograd/functional.hpp"

#include "lockstep/autograd/grad.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

/// Handles of their own, so that an input given twice, or made from another, counts apart.
std::vector<Tensor> as_variables(const std::vector<Tensor>& inputs,
                                 const FunctionalOptions& options) {
  std::vector<Tensor> variables;
  for (const Tensor& input : inputs) {
    const bool keeps_history = options.create_graph && input.requires_grad();
    variables.push_back(keeps_history ? input.view(input.shape()) : input.detach());
    variables.back().requires_grad_();
  }
  return variables;
}

void require_directions(const char* call, const std::vector<Tensor>& like,
                        const std::vector<Tensor>& v) {
  if (v.size() != like.size()) {
    fail("{}: there are {} inputs, but v has {} tensors; give one for each", call, like.size(),
         v.size());
  }
  for (size_t i = 0; i < v.size(); ++i) {
    if (v[i].shape() == like[i].shape()) continue;
    fail("{}: v has the shape {}, but must have {}", call, v[i].shape(), like[i].shape());
  }
}

/// grad(), with zeros for what the outputs do not depend on.
std::vector<Tensor> pulled_back(const std::vector<Tensor>& outputs,
                                const std::vector<Tensor>& seeds, const std::vector<Tensor>& inputs,
                                bool create_graph) {
  std::vector<Tensor> roots;
  GradOptions options{.retain_graph = true, .create_graph = create_graph, .allow_unused = true};
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].requires_grad()) continue;
    roots.push_back(outputs[i]);
    options.grad_outputs.push_back(seeds[i]);
  }
  std::vector<Tensor> gradients =
      roots.empty() ? std::vector<Tensor>(inputs.size()) : grad(roots, inputs, options);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!gradients[i].defined()) gradients[i] = zeros_like(inputs[i]);
    if (!create_graph) gradients[i] = gradients[i].detach();
  }
  return gradients;
}

Tensor as_result(const Tensor& output, const FunctionalOptions& options) {
  return options.create_graph ? output : output.detach();
}

}  // namespace

OutputAnd<std::vector<Tensor>> vjp(const TensorsToTensor& function,
                                   const std::vector<Tensor>& inputs, const Tensor& v,
                                   const FunctionalOptions& options) {
  const GradMode recording(true);
  const std::vector<Tensor> variables = as_variables(inputs, options);
  const Tensor output = function(variables);
  require_directions("vjp", {output}, {v});
  return {as_result(output, options), pulled_back({output}, {v}, variables, options.create_graph)};
}

// uᵀJ is linear in u, so its gradient along v is Jv wherever u stands.
OutputAnd<Tensor> jvp(const TensorsToTensor& function, const std::vector<Tensor>& inputs,
                      const std::vector<Tensor>& v, const FunctionalOptions& options) {
  require_directions("jvp", inputs, v);
  const GradMode recording(true);
  const std::vector<Tensor> variables = as_variables(inputs, options);
  const Tensor output = function(variables);
  const Tensor u = zeros_like(output).requires_grad_();
  const std::vector<Tensor> gradients = pulled_back({output}, {u}, variables, true);
  return {as_result(output, options), pulled_back(gradients, v, {u}, options.create_graph)[0]};
}

OutputAnd<std::vector<Tensor>> hvp(const TensorsToTensor& function,
                                   const std::vector<Tensor>& inputs, const std::vector<Tensor>& v,
                                   const FunctionalOptions& options) {
  require_directions("hvp", inputs, v);
  const GradMode recording(true);
  const std::vector<Tensor> variables = as_variables(inputs, options);
  const Tensor output = function(variables);
  if (output.numel() != 1) {
    fail("hvp: the function returned the shape {}; reduce it to a scalar", output.shape());
  }
  const std::vector<Tensor> gradients = pulled_back({output}, {ones_like(output)}, variables, true);
  return {as_result(output, options), pulled_back(gradients, v, variables, options.create_graph)};
}

}  // namespace lockstep
