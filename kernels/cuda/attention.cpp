// Attention goes to cuDNN where that can do it, and otherwise to our tiled kernels. Both leave the
// same log_sum_exp, so the two passes choose independently.
#include <algorithm>
#include <bit>
#include <cstdio>
#include <set>

#include "kernels/cuda/attention_graph.hpp"
#include "kernels/cuda/plans.hpp"
#include "kernels/cuda/tiled_attention.hpp"
#include "kernels/cuda/workspace.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

// cuDNN's dropout would draw other masks than the CPU's.
bool suits_cudnn(const AttentionProblem& p, const std::vector<View>& operands) {
  constexpr int64_t kVector = 8;
  const auto suits = [&](const View& view) {
    const auto is_aligned = [](int64_t stride) { return stride > 0 && stride % kVector == 0; };
    return &view == &operands[kLogSumExp] ||
           (view.dtype == p.query.dtype && alignment_of(view) == 16 &&
            std::all_of(view.strides.begin(), view.strides.end() - 1, is_aligned));
  };
  return p.query.dtype != DType::float32 && p.dropout == 0 && !p.document_starts &&
         p.query_offset == 0 && p.query.shape[2] > 1 && p.key.shape[2] > 1 &&
         p.query.shape[3] % kVector == 0 && std::ranges::all_of(operands, suits);
}

const AttentionGraph& graph_for(const AttentionProblem& p, const std::vector<View>& operands,
                                Stream& stream) {
  cudnnHandle_t handle = cudnn_handle(stream);  // made first, so that it outlives the graphs
  PlanKey key{{std::bit_cast<int32_t>(p.scale), p.causal ? 1 : 0}};
  for (const View& view : operands) key.add(view);
  return cached_plan(key, [&] {
    AttentionGraph graph = build_attention_graph(handle, operands, p.scale, p.causal);
    thread_local std::set<std::string> told;
    if (!graph.run && told.insert(graph.refusal).second) {
      std::fprintf(stderr, "lockstep: attention on %s takes a slower kernel than cuDNN's: %s\n",
                   to_string(p.query.shape).c_str(), graph.refusal.c_str());
    }
    return graph;
  });
}

// False if cuDNN did not do all of it. It takes at most `samples` of the batch at once.
bool try_cudnn(const AttentionProblem& p, std::vector<View> operands, int64_t samples,
               Stream& stream) {
  if (!suits_cudnn(p, operands)) return false;
  const Shape& shape = p.query.shape;
  operands[kLogSumExp].shape = {shape[0], shape[1], shape[2], 1};
  operands[kLogSumExp].strides = {shape[1] * shape[2], shape[2], 1, 1};
  for (int64_t first = 0; first < shape[0]; first += samples) {
    std::vector<View> part = operands;
    for (View& view : part) {
      view.address = view.data<std::byte>() + first * view.strides[0] * element_size(view.dtype);
      view.shape[0] = std::min(samples, shape[0] - first);
    }
    if (alignment_of(part[kLogSumExp]) < 16) return false;
    const AttentionGraph& graph = graph_for(p, part, stream);
    if (!graph.run) return false;
    const ProfilerRange range;
    graph.run(cudnn_handle(stream), part, workspace({graph.workspace_bytes}, DType::uint8).address);
  }
  return true;
}

void attention(const Attention& k, Stream& stream) {
  const AttentionProblem& p = k.problem;
  if (try_cudnn(p, {p.query, p.key, p.value, k.output, k.log_sum_exp}, p.query.shape[0], stream)) {
    return;
  }
  tiled_attention(k, stream);
}

// The deterministic backward pass may keep two bytes for every score.
int64_t samples_at_once(const AttentionProblem& p) {
  constexpr int64_t kMostWorkspaceBytes = int64_t{512} << 20;
  const int64_t rows = p.query.shape[1] * p.query.shape[2];
  const int64_t most = std::max<int64_t>(kMostWorkspaceBytes / (2 * rows * p.key.shape[2]), 1);
  const auto samples = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)));
  return rows % 4 == 0 ? samples : std::max<int64_t>(samples, 4);  // keeps log_sum_exp aligned
}

void attention_grad(const AttentionGrad& k, Stream& stream) {
  const AttentionProblem& p = k.problem;
  if (try_cudnn(p,
                {p.query, p.key, p.value, k.output, k.log_sum_exp, k.grad_output, k.grad_query,
                 k.grad_key, k.grad_value},
                samples_at_once(p), stream)) {
    return;
  }
  tiled_attention_grad(k, stream);
}

const Register<Attention> registered(Device::cuda, attention);
const Register<AttentionGrad> registered_grad(Device::cuda, attention_grad);

}  // namespace
}  // namespace lockstep::cuda
