#pragma once

#include "lockstep/models/language_model.hpp"
#include "lockstep/nn/containers.hpp"

namespace lockstep {

class Embedding;
class LayerNorm;

/// The defaults are those of the smallest published GPT-2.
struct GPT2Options {
  int64_t layers = 12;
  int64_t heads = 12;
  int64_t width = 768;
  int64_t ff_width = 0;  // 0: four times the width
  int64_t context = 1024;
  int64_t vocab = 50257;
  double dropout = 0;
  double norm_eps = 1e-5;
};

/// GPT-2, with its output layer tied to the token embedding. Parameters have Hugging Face's names
/// (`wte.weight`, `h.0.attn.c_attn.weight`, ...), but the blocks' matrices are [out, in], as in
/// every Linear: the transposes of those in its files.
class GPT2 : public LanguageModel {
 public:
  explicit GPT2(const GPT2Options& options);

  /// With `ff_width` resolved.
  const GPT2Options& options() const { return options_; }
  int64_t context() const override { return options_.context; }

 protected:
  Tensor features(const Tensor& tokens, const Positions& positions) override;
  Tensor head_weight() const override;

 private:
  class Block;

  GPT2Options options_;
  Embedding& token_embedding_;
  Embedding& position_embedding_;
  ModuleList<Block>& blocks_;
  LayerNorm& final_norm_;
};

}  // namespace lockstep
