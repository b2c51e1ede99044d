// Several texts in one pass. Their unread tokens stand in one row without padding, and only the
// layers that mix tokens tell them apart.
#pragma once

#include "lockstep/autograd/ops/attention.hpp"

namespace lockstep::layers {

/// What a model remembers of one text.
class TextCache {
 public:
  struct Layer {
    Tensor keys_and_values;     // [2, kv_heads, capacity, width]
    int64_t dropped = 0;        // tokens before the first of those, which no window reaches
    std::vector<Tensor> state;  // of a layer without keys
  };

  int64_t length = 0;  // of the tokens read before the present pass

  Layer& layer(int64_t index);
  /// With memory of its own.
  TextCache clone() const;

 private:
  std::vector<Layer> layers_;
};

struct RaggedBatch {
  /// The tokens [first, first + count) of the row continue the text of `cache`.
  struct Run {
    TextCache* cache;
    int64_t first;
    int64_t count;
  };
  std::vector<Run> runs;

  /// The longest text's length after the pass.
  int64_t longest() const;
};

/// Causal attention on [1, heads, tokens, width], each run over its own text.
Tensor ragged_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                        const RaggedBatch& batch, int64_t layer, AttentionOptions options);

}  // namespace lockstep::layers
