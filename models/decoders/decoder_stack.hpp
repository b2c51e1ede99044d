#pragma once

#include "lockstep/nn/containers.hpp"
#include "lockstep/nn/modules/embedding.hpp"
#include "models/layers/block.hpp"

namespace lockstep {

struct DecoderOptions {
  std::string embedding_name = "embed_tokens";
  std::string norm_name = "norm";
  std::string head_name = "lm_head";
  int64_t width = 0;
  int64_t vocab = 0;
  int64_t context = 0;
  bool tie_embeddings = false;
  /// Reading this token gives its embedding no gradient.
  std::optional<int64_t> padding_token;
  double embedding_scale = 1;
  double logit_scale = 1;
  double logit_softcap = 0;
  double balancing_weight = 0;               // of the mixtures' balancing loss
  std::vector<layers::BlockOptions> blocks;  // the final norm is like those of the last

  bool operator==(const DecoderOptions&) const = default;
};

/// The embedding, blocks, final norm and head of a decoder, as children of the model that owns it.
class DecoderStack {
 public:
  DecoderStack(ModuleBase& owner, const DecoderOptions& options);

  /// `routings` gets one entry for each mixture.
  Tensor features(const Tensor& tokens, const Positions& positions,
                  std::vector<layers::Routing>* routings = nullptr) const;
  const Tensor& head_weight() const { return head_->weight; }
  /// As LanguageModel::keeps_cache().
  bool keeps_cache(int64_t held, int64_t total) const;
  /// Whether texts of these two lengths are turned at the same speeds.
  bool turns_alike(int64_t length, int64_t other) const;

 private:
  std::optional<int64_t> padding_token_;
  double embedding_scale_;
  std::vector<layers::Rotations> rotations_;  // each kind once
  std::vector<size_t> rotations_of_block_;
  Embedding* embedding_;
  ModuleList<layers::Block>* blocks_;
  layers::Norm* final_norm_;
  Embedding* head_;  // a vector for each token too, and `embedding_` itself when tied
};

}  // namespace lockstep
