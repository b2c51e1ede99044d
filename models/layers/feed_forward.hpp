#pragma once

#include "lockstep/nn/modules/linear.hpp"

namespace lockstep::layers {

enum class Activation : uint8_t { silu, gelu, gelu_tanh, relu };

/// activation(gate) × up
Tensor gated(Activation activation, const Tensor& gate, const Tensor& up);

struct FeedForwardOptions {
  enum class Gate : uint8_t {
    separate,
    fused,  // the first half of the up layer's rows
    none,
  };
  std::string name = "mlp";
  std::string gate_name = "gate_proj";
  std::string up_name = "up_proj";
  std::string down_name = "down_proj";
  int64_t width = 0;
  Gate gate = Gate::separate;
  Activation activation = Activation::silu;
  bool bias = false;

  bool operator==(const FeedForwardOptions&) const = default;
};

class FeedForward : public Module<FeedForward> {
 public:
  FeedForward(int64_t width, const FeedForwardOptions& options);
  /// The `residual`, if there is one, is added.
  Tensor forward(const Tensor& x, const Tensor& residual);

  Linear* gate = nullptr;  // only if it is separate
  Linear* up = nullptr;
  Linear* down = nullptr;
  /// Above 0, samples go through in pieces of so many tokens, each of which is recomputed. The
  /// weights' gradients are then summed piece by piece, which changes their last bits.
  int64_t piece_tokens = 0;

 private:
  Tensor hidden(const Tensor& x);

  FeedForwardOptions::Gate gate_type_;
  Activation activation_;
};

/// Sets `piece_tokens` in the model's dense feed-forward layers, and returns how many they are.
int64_t compute_in_pieces(ModuleBase& model, int64_t tokens);

}  // namespace lockstep::layers
