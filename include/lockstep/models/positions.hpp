// Where tokens stand, and so what causal attention lets them see.
#pragma once

#include <utility>

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// The keys and values of the tokens that a model has read, so that it reads each only once.
class KeyValueCache {
 public:
  /// The tokens held. It stays 0 with a model that does not use the cache.
  int64_t length() const { return layers_.empty() ? 0 : layers_[0].length; }
  void clear() { layers_.clear(); }

  /// Appends to a layer's keys and values [batch, heads, time, width], and returns all of them.
  std::pair<Tensor, Tensor> extend(int64_t layer, const Tensor& key, const Tensor& value);
  /// For a layer without keys: what it carries from token to token, which is empty at first. The
  /// layer then counts as having read so many more tokens.
  std::vector<Tensor>& recurrent_state(int64_t layer, int64_t tokens);

 private:
  struct Layer {
    Tensor keys;
    Tensor values;
    std::vector<Tensor> state;
    int64_t length = 0;
  };

  std::vector<Layer> layers_;
};

namespace layers {
struct RaggedBatch;
}

struct Positions {
  /// int64 [time] or [batch, time]: each token's position in its document.
  Tensor indices;
  /// For packed rows, [batch, time]: where in its row each token's document starts.
  Tensor document_starts;
  /// While generating: what came before these tokens.
  KeyValueCache* cache = nullptr;
  /// Internal. In place of `cache`, where the one row continues several texts.
  const layers::RaggedBatch* batch = nullptr;
  /// Where one row lists the tokens of several sequences, and what they share only once:
  /// [sequences, time] names each sequence's tokens in that row, and `places` [tokens] gives each
  /// token's first place in that table.
  Tensor sequences;
  Tensor places;
};

/// Causal attention of block number `layer` on [batch, heads, time, width]. The key and the value
/// may have fewer heads. The result is [batch, time, heads × width].
Tensor causal_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                        const Positions& positions, int64_t layer, double dropout_p = 0);

}  // namespace lockstep
