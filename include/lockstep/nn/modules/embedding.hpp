#pragma once

#include "lockstep/nn/module.hpp"

namespace lockstep {

/// A table of vectors, which start standard normal.
class Embedding : public Module<Embedding> {
 public:
  Embedding(int64_t num_embeddings, int64_t embedding_dim);

  Tensor forward(const Tensor& ids);

  Tensor weight;  // [num_embeddings, embedding_dim]
};

}  // namespace lockstep
