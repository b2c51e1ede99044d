#pragma once

#include <optional>

#include "lockstep/nn/modules/linear.hpp"
#include "models/layers/norm.hpp"
#include "models/layers/rotations.hpp"

namespace lockstep::layers {

struct SelfAttentionOptions {
  /// Where queries, keys and values come from.
  enum class Inputs : uint8_t {
    separate,       // q_proj, k_proj and v_proj
    fused,          // one layer, whose rows are all queries, all keys and all values
    fused_by_head,  // one layer, whose rows are each head's query, key and value
  };
  /// What q_norm and k_norm cover.
  enum class Normed : uint8_t { nothing, each_head, all_heads };

  std::string name = "self_attn";
  std::string fused_name = "qkv_proj";
  std::string output_name = "o_proj";
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_width = 0;
  Inputs inputs = Inputs::separate;
  bool input_bias = false;
  bool output_bias = false;
  Normed normed = Normed::nothing;
  double clip = 0;  // bounds the queries, keys and values; 0 for no bound
  /// q_proj also gives each head a gate, whose sigmoid multiplies that head's result.
  bool is_gated = false;
  RotaryOptions rotary;
  std::optional<double> scale;
  double softcap = 0;
  int64_t window = 0;
  double dropout = 0;

  bool operator==(const SelfAttentionOptions&) const = default;
};

class SelfAttention : public Module<SelfAttention> {
 public:
  SelfAttention(int64_t width, const SelfAttentionOptions& options, const NormOptions& norm,
                int64_t layer);
  /// The `residual`, if there is one, is added.
  Tensor forward(const Tensor& x, const Tensor& residual, const Positions& positions,
                 const Tensor& frequencies);

 private:
  /// Queries, keys and values from the fused layer, or none without one.
  std::vector<Tensor> fused_parts(const Tensor& x);
  /// [batch, heads, time, head width], from x [batch, time, ...].
  Tensor heads_of(Tensor x, Norm* norm) const;
  Tensor rotated(const Tensor& x, const Positions& positions, const Tensor& frequencies) const;

  SelfAttentionOptions options_;
  int64_t layer_;
  std::vector<Linear*> inputs_;
  Linear* output_ = nullptr;
  Norm* query_norm_ = nullptr;
  Norm* key_norm_ = nullptr;
};

}  // namespace lockstep::layers
