// The gated delta rule. For each sample and value head, a state S [key width, value width] starts
// at zero in each document, and each token does
//
//   S *= exp(log_decay);  S += beta k (v - Sᵀ k)ᵀ;  output = Sᵀ q / √(key width)
//
// where q and k are the query and the key, each divided by √(its sum of squares + 1e-6). All views
// are contiguous fp32 unless said otherwise, and no size is 0.
#pragma once

#include "kernels/launch.hpp"

namespace lockstep::kernels {

/// The tokens that are handled together, by matrix products.
inline constexpr int64_t kDeltaChunk = 64;

struct DeltaRuleProblem {
  /// [batch, time, features]: all heads' queries, then their keys, then their values.
  View qkv;
  int64_t key_heads;  // value head h reads key head h / (value heads / key heads)
  int64_t key_width;
  int64_t value_width;
  View log_decay;        // [batch, time, value heads]
  View beta;             // alike
  View document_starts;  // optional int32 [batch, time]

  double product_operations() const {
    const int64_t for_token =
        3 * key_width * value_width + 2 * kDeltaChunk * (key_width + value_width);
    return 2 * static_cast<double>(beta.numel()) * static_cast<double>(for_token);
  }
};

struct DeltaRule {
  static constexpr const char* kName = "delta_rule";
  DeltaRuleProblem problem;
  View output;  // [batch, time, value heads, value width]
  /// Optional [batch, value heads, chunks, key width, value width]: receives S before each chunk.
  View chunk_states;
  /// Optional [batch, value heads, key width, value width]: the S to go on from, without
  /// `document_starts`. It receives the last one.
  View state;

  double operations() const { return problem.product_operations(); }
};

struct DeltaRuleGrad {
  static constexpr const char* kName = "delta_rule_grad";
  DeltaRuleProblem problem;
  View chunk_states;
  View grad_output;
  View grad_qkv;
  View grad_log_decay;
  View grad_beta;

  double operations() const { return 3 * problem.product_operations(); }
};

}  // namespace lockstep::kernels
