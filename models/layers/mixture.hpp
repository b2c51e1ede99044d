// A mixture of experts: a router sends each token to a few of many feed-forward layers.
#pragma once

#include "models/layers/feed_forward.hpp"

namespace lockstep::layers {

class Weight;

struct MixtureOptions {
  /// Its name is the mixture's. An expert has a separate gate and no biases.
  FeedForwardOptions expert;
  int64_t experts = 0;
  int64_t chosen = 0;       // for each token
  bool normalizes = false;  // the chosen probabilities are scaled to a sum of 1
  double jitter = 0;        // training scales the input by uniform noise of 1 ± this

  bool operator==(const MixtureOptions&) const = default;
};

struct Routing {
  Tensor probabilities;  // fp32 [tokens, experts]
  Tensor choices;        // int64 [tokens, chosen]
};

class Mixture : public Module<Mixture> {
 public:
  Mixture(int64_t width, const MixtureOptions& options);
  /// The `residual`, if there is one, is added.
  std::pair<Tensor, Routing> forward(const Tensor& x, const Tensor& residual);

 private:
  MixtureOptions options_;
  Weight& router_;
  // One of each for every expert.
  std::vector<Linear*> gates_;
  std::vector<Linear*> ups_;
  std::vector<Linear*> downs_;
};

}  // namespace lockstep::layers
