#include "lockstep/nn/modules/embedding.hpp"

#include "lockstep/autograd/ops/embedding.hpp"

namespace lockstep {

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim)
    : weight(register_parameter("weight", {num_embeddings, embedding_dim}, Init::normal(0, 1))) {}

Tensor Embedding::forward(const Tensor& ids) { return embedding(ids, weight); }

}  // namespace lockstep
