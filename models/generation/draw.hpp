// From logits to tokens.
#pragma once

#include "lockstep/autograd/tensor.hpp"
#include "lockstep/models/sampler.hpp"

namespace lockstep::generation {

struct Draw {
  std::span<const Token> earlier;  // for the repetition penalty
  uint64_t random;
};

/// A token for each row of the fp32 `logits`, which stay as they are. `temperature` stands for
/// that of the options.
std::vector<Token> draw_tokens(const Tensor& logits, const std::vector<Draw>& draws,
                               const SamplingOptions& options, double temperature);

}  // namespace lockstep::generation
