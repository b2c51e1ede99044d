#pragma once

#include "lockstep/autograd/ops/losses.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep {

/// A loss function that remembers its options.
template <class Options, auto kLoss>
class Loss : public Module<Loss<Options, kLoss>> {
 public:
  explicit Loss(Options options = {}) : options_(std::move(options)) {}
  Tensor forward(const Tensor& input, const Tensor& target) {
    return kLoss(input, target, options_);
  }

 private:
  Options options_;
};

using MSELoss = Loss<Reduction, mse_loss>;
using L1Loss = Loss<Reduction, l1_loss>;
using BCELoss = Loss<Reduction, binary_cross_entropy>;
using BCEWithLogitsLoss = Loss<Reduction, binary_cross_entropy_with_logits>;
using KLDivLoss = Loss<KLDivOptions, kl_div>;
using CrossEntropyLoss = Loss<ClassLossOptions, cross_entropy>;
using NLLLoss = Loss<ClassLossOptions, nll_loss>;

}  // namespace lockstep
