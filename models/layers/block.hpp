// One block of a decoder: a layer that mixes tokens, and one that works on each token alone.
#pragma once

#include "models/layers/delta_net.hpp"
#include "models/layers/mixture.hpp"
#include "models/layers/self_attention.hpp"

namespace lockstep::layers {

struct BlockOptions {
  enum class Wiring : uint8_t {
    norm_before,  // x + layer(norm(x)), twice
    norm_after,   // x + norm(layer(x)), twice
    norm_both,    // x + norm(layer(norm(x))), twice
    parallel,     // x + attention(norm(x)) + feed_forward(norm(x))
  };
  NormOptions norm;
  Wiring wiring = Wiring::norm_before;
  double branch_scale = 1;  // on what is added to x
  SelfAttentionOptions attention;
  std::optional<DeltaNetOptions> delta_net;  // in place of the attention
  FeedForwardOptions feed_forward;
  std::optional<MixtureOptions> mixture;  // in place of the feed-forward layer

  bool operator==(const BlockOptions&) const = default;
};

class Block : public Module<Block> {
 public:
  Block(int64_t width, const BlockOptions& options, int64_t layer);
  /// The routing is empty without a mixture.
  std::pair<Tensor, Routing> forward(const Tensor& x, const Positions& positions,
                                     const Tensor& frequencies);

 private:
  /// The norms around one layer. Either may be missing.
  struct Branch {
    Norm* before = nullptr;
    Norm* after = nullptr;
  };
  template <class Layer>
  Tensor add_branch(const Branch& branch, const Tensor& x, const Tensor& residual,
                    const Layer& layer) const;

  bool is_parallel_;
  double branch_scale_;
  Branch first_;
  Branch second_;
  // One of each pair.
  SelfAttention* attention_ = nullptr;
  DeltaNet* delta_net_ = nullptr;
  FeedForward* feed_forward_ = nullptr;
  Mixture* mixture_ = nullptr;
};

}  // namespace lockstep::layers
