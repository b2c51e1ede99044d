#include "lockstep/nn/optimizers/muon.hpp"

#include <algorithm>

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "lockstep/nn/modules/embedding.hpp"
#include "nn/optimizers/settings.hpp"

namespace lockstep {
namespace {

/// Each iteration maps a singular value s to a s + b s³ + c s⁵, which takes all near to 1.
Tensor orthogonalised(const Tensor& matrix, int64_t iterations) {
  constexpr double kA = 3.4445;
  constexpr double kB = -4.7750;
  constexpr double kC = 2.0315;
  constexpr double kSmallestNorm = 1e-7;
  const bool is_tall = matrix.size(0) > matrix.size(1);
  const Tensor diagonal =
      eye(std::min(matrix.size(0), matrix.size(1)), DType::float32, matrix.device()) * kA;
  Tensor x = matrix / clamp(norm(matrix), kSmallestNorm, INFINITY);
  for (int64_t i = 0; i < iterations; ++i) {
    const Tensor gram = is_tall ? matmul(x.t(), x) : matmul(x, x.t());  // the smaller one
    const Tensor lower_terms = gram * kB + diagonal;
    const Tensor factor = linear(gram * kC, gram, {}, {.residual = lower_terms});
    x = is_tall ? matmul(x, factor) : matmul(factor, x);
  }
  return x;
}

class MuonRule : public UpdateRule {
 public:
  explicit MuonRule(const MuonOptions& options) : options_(options) {
    check_setting("Muon", "momentum", options.momentum, 1);
    check_setting("Muon", "weight_decay", options.weight_decay);
    check_setting("Muon", "ns_steps", static_cast<double>(options.ns_steps), 100);
  }

  std::vector<std::string> state_names() const override { return {"momentum_buffer"}; }
  bool needs_whole_parameters() const override { return true; }

  void apply(const Update& update) const override {
    const Tensor& weights = update.weights;
    if (weights.dim() < 2) {
      fail(
          "Muon: a parameter of shape {} is no matrix; give it to AdamW, as hidden_matrices() does",
          weights.shape());
    }
    if (weights.numel() == 0) return;
    const double kept = options_.momentum;
    const Tensor intake = update.gradient().mul_(1 - kept);
    const Tensor& buffer = update.state.at(0).mul_(kept).add_(intake);
    const Tensor direction = (options_.nesterov ? intake.add_(buffer, kept) : buffer).flatten(1);
    const Tensor step = orthogonalised(direction, options_.ns_steps).view(weights.shape());
    weights.mul_(1 - update.lr * options_.weight_decay);
    weights.add_(step, -update.lr * rate_factor(direction.shape()));
  }

 private:
  double rate_factor(const Shape& shape) const {
    const auto rows = static_cast<double>(shape[0]);
    const auto columns = static_cast<double>(shape[1]);
    return options_.scaling == MuonOptions::Scaling::original
               ? std::sqrt(std::max(1.0, rows / columns))
               : 0.2 * std::sqrt(std::max(rows, columns));
  }

  MuonOptions options_;
};

}  // namespace

std::shared_ptr<const UpdateRule> make_update_rule(const MuonOptions& options) {
  return std::make_shared<MuonRule>(options);
}

std::vector<Tensor> hidden_matrices(const ModuleBase& model) {
  std::vector<Tensor> matrices = model.parameters();
  std::erase_if(matrices,
                [](const Tensor& each) { return each.dim() < 2 || !each.requires_grad(); });
  for (const auto& [name, module] : const_cast<ModuleBase&>(model).named_modules()) {
    if (dynamic_cast<Embedding*>(module) == nullptr && !name.ends_with("head")) continue;
    for (const Tensor& table : module->parameters()) {
      std::erase_if(matrices, [&](const Tensor& each) { return each.is_same(table); });
    }
  }
  return matrices;
}

}  // namespace lockstep
