#pragma once

#include "lockstep/nn/module.hpp"
#include "lockstep/nn/optimizer.hpp"

namespace lockstep {

/// Momentum whose matrix is made nearly orthogonal before each step, by Newton-Schulz iterations in
/// fp32. Axes after the first count as one. It is for hidden_matrices(); give the rest to AdamW:
///
///   AdamW optimizer({.lr = 1e-3});
///   optimizer.add_param_group({hidden_matrices(model), make_update_rule(MuonOptions{}), 1e-3});
struct MuonOptions {
  /// How the rate follows a matrix's shape.
  enum class Scaling : uint8_t {
    match_rms_adamw,  // times 0.2 √max(rows, columns), so that AdamW's rate and decay serve
    original,         // times √max(1, rows / columns)
  };

  double lr = 1e-3;
  double momentum = 0.95;
  bool nesterov = true;
  double weight_decay = 0.1;  // each update shrinks the weights by lr times this
  int64_t ns_steps = 5;
  Scaling scaling = Scaling::match_rms_adamw;
};

std::shared_ptr<const UpdateRule> make_update_rule(const MuonOptions& options);

using Muon = OptimizerWith<MuonOptions>;

/// The trainable parameters of two axes or more, but for those of Embeddings and of modules whose
/// name ends in "head".
std::vector<Tensor> hidden_matrices(const ModuleBase& model);

}  // namespace lockstep
