// cuDNN's fused attention, behind the little that Lockstep needs of its large front end.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/cuda/cudnn.hpp"

namespace lockstep::cuda {

/// The order of a graph's operands. A forward graph has the first five.
enum GraphOperand : uint8_t {
  kQuery,
  kKey,
  kValue,
  kOutput,
  kLogSumExp,  // fp32 [batch, heads, queries, 1]; the others have one 16-bit type
  kGradOutput,
  kGradQuery,
  kGradKey,
  kGradValue
};

struct AttentionGraph {
  /// Takes operands that differ from those it was built for in their addresses alone. Null where
  /// cuDNN has refused.
  std::function<void(cudnnHandle_t, const std::vector<View>& operands, void* workspace)> run;
  int64_t workspace_bytes = 0;
  std::string refusal;
};

/// The deterministic backward pass keeps its scores in the workspace, so a graph should have no
/// more of them than this.
int64_t most_backward_scores();

/// In a causal graph, query i sees the keys up to i.
AttentionGraph build_attention_graph(cudnnHandle_t handle, const std::vector<View>& operands,
                                     float scale, bool causal);

}  // namespace lockstep::cuda
