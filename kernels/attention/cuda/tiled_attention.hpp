#pragma once

#include "kernels/attention/attention.hpp"

namespace lockstep::cuda {

inline constexpr const char* kBadDocumentStart =
    "attention: document_starts is {2} for query {1}; use the position of the first token of that "
    "query's document, from 0 to {3}";

/// Our own attention, which takes every problem. It uses no tensor cores.
void tiled_attention(const kernels::Attention& k, Stream& stream);
void tiled_attention_grad(const kernels::AttentionGrad& k, Stream& stream);

}  // namespace lockstep::cuda
