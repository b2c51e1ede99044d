#pragma once

#include "lockstep/models/language_model.hpp"
#include "lockstep/nn/containers.hpp"

namespace lockstep {

class DecoderStack;
class Embedding;

/// Slows the rotations, for a longer context than a model was first trained on.
struct RotaryScaling {
  enum class Type : uint8_t {
    none,
    linear,  // all of them by `factor`
    llama3,  // only those that turn few times within `original_context`
  };

  Type type = Type::none;
  double factor = 1;
  double low_frequency_factor = 1;   // fewer turns than this are slowed in full
  double high_frequency_factor = 4;  // more than this not at all
  int64_t original_context = 8192;
};

/// The defaults are those of Llama 2 with 7 billion parameters.
struct LlamaOptions {
  enum class Norm : uint8_t { rms, layer_without_weights };

  int64_t layers = 32;
  int64_t heads = 32;
  int64_t kv_heads = 0;  // 0: as many as `heads`
  int64_t width = 4096;
  int64_t head_width = 0;  // 0: width / heads
  int64_t ff_width = 0;    // 0: 8/3 of the width, rounded up to a multiple of 64
  int64_t context = 4096;
  int64_t vocab = 32000;
  double dropout = 0;  // of attention weights
  bool tie_embeddings = false;
  Norm norm = Norm::rms;
  double norm_eps = 1e-5;
  double rotary_base = 10000;
  RotaryScaling rotary_scaling;
  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool ff_bias = false;
  double clip_qkv = 0;  // bounds the queries, keys and values; 0 for no bound
  /// Reading this token gives its embedding no gradient.
  std::optional<int64_t> padding_token;
};

/// The decoder of Llama, and with other options that of Qwen2 and OLMo. Parameters have Hugging
/// Face's names without `model.`: `embed_tokens.weight`, `layers.0.self_attn.q_proj.weight`, ...
class Llama : public LanguageModel {
 public:
  explicit Llama(const LlamaOptions& options);

  /// With the sizes that were 0 resolved.
  const LlamaOptions& options() const { return options_; }
  int64_t context() const override { return options_.context; }

 protected:
  Tensor features(const Tensor& tokens, const Positions& positions) override;
  Tensor head_weight() const override;

 private:
  LlamaOptions options_;
  std::shared_ptr<const DecoderStack> stack_;
};

}  // namespace lockstep
