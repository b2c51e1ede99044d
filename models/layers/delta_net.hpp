// Linear attention by the gated delta rule, as in Qwen3.5.
#pragma once

#include "autograd/ops/recurrence.hpp"
#include "lockstep/models/positions.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "models/layers/norm.hpp"

namespace lockstep::layers {

class Weight;

struct DeltaNetOptions {
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_width = 0;
  int64_t value_width = 0;
  int64_t taps = 0;  // of the convolution

  bool operator==(const DeltaNetOptions&) const = default;
};

class DeltaNet : public Module<DeltaNet> {
 public:
  DeltaNet(int64_t width, const DeltaNetOptions& options, double norm_eps, int64_t layer);
  /// The `residual`, if there is one, is added.
  Tensor forward(const Tensor& x, const Tensor& residual, const Positions& positions);

 private:
  /// What is carried from pass to pass. The open chunk is the rule's three inputs.
  enum Carried : size_t { kLastInputs, kRuleState, kOpenChunk };

  int64_t values() const { return options_.value_heads * options_.value_width; }
  int64_t channels() const { return 2 * options_.key_heads * options_.key_width + values(); }
  /// The convolved `qkv` [batch, time, channels], and the rule's state if there is a cache.
  std::pair<Tensor, Tensor> convolve(const Tensor& qkv, const Positions& positions) const;
  Tensor continue_convolution(const Tensor& qkv, const Tensor& taps,
                              std::vector<Tensor>& carried) const;
  DeltaRuleOptions rule(const Tensor& state, const Tensor& document_starts) const;
  Tensor continue_rule(const Tensor& qkv, const Tensor& log_decay, const Tensor& beta,
                       const RaggedBatch& batch) const;

  DeltaNetOptions options_;
  int64_t layer_;
  Tensor step_bias_;
  Tensor log_rate_;
  Weight& taps_;
  Norm& norm_;
  Linear& qkv_;
  Linear& gate_;
  Linear& beta_;
  Linear& step_;
  Linear& output_;
};

}  // namespace lockstep::layers
