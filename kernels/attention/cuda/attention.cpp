// Chooses among cuDNN, our kernels on tensor cores, and our tiled ones, which can do everything.
// All leave the same log_sum_exp, so the two passes choose independently. On Hopper ours come
// first: their gradient is the faster, and they store no scores and need no compiling for each
// shape.
#include <algorithm>
#include <bit>
#include <cstdio>
#include <set>

#include "kernels/attention/cuda/attention_graph.hpp"
#include "kernels/attention/cuda/tensor_attention.hpp"
#include "kernels/attention/cuda/tiled_attention.hpp"
#include "kernels/cuda/hopper.hpp"
#include "kernels/cuda/plans.hpp"
#include "kernels/cuda/workspace.hpp"
#include "runtime/memory/array.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

bool has_16_bit_words(const AttentionProblem& p, const std::vector<View>& operands) {
  constexpr int64_t kVector = 8;
  const auto suits = [&](const View& view) {
    const auto is_aligned = [](int64_t stride) { return stride > 0 && stride % kVector == 0; };
    return &view == &operands[kLogSumExp] ||
           (view.dtype == p.query.dtype && alignment_of(view) == 16 &&
            std::all_of(view.strides.begin(), view.strides.end() - 1, is_aligned));
  };
  return p.query.dtype != DType::float32 && p.query.shape[3] % kVector == 0 &&
         std::ranges::all_of(operands, suits);
}

// cuDNN's dropout would draw other masks than the CPU's.
bool suits_cudnn(const AttentionProblem& p, const std::vector<View>& operands) {
  return p.dropout == 0 && p.softcap == 0 && !p.document_starts && p.query_offset == 0 &&
         p.query.shape[2] > 1 && p.key.shape[2] > 1 && has_16_bit_words(p, operands);
}

bool suits_tensor_kernels(const AttentionProblem& p, const std::vector<View>& operands) {
  const auto counts_in_32_bits = [](const View& view) {
    return view.shape[2] < (1 << 29) && view.strides[2] < (1 << 29);
  };
  return p.query.shape[3] <= kWidestTensorHead && p.scale > 0 && p.softcap == 0 && p.dropout < 1 &&
         has_16_bit_words(p, operands) && std::ranges::all_of(operands, counts_in_32_bits);
}

// On Hopper, cuDNN's backward pass leaves the second half of its last 128 keys unmasked where just
// 64 exist. That makes NaN of a row whose scores are all very low (cudnn-frontend, pull 628).
bool risks_nan(const AttentionProblem& p, const std::vector<View>& operands) {
  const int64_t keys = p.key.shape[2];
  const bool hides_tail = p.causal && p.query.shape[2] <= keys;
  return operands.size() > kGradOutput && keys % 128 == 64 && !hides_tail;
}

const AttentionGraph& graph_for(const AttentionProblem& p, const std::vector<View>& operands,
                                Stream& stream) {
  cudnnHandle_t handle = cudnn_handle(stream);  // made first, so that it outlives the graphs
  PlanKey key{{std::bit_cast<int32_t>(p.scale), p.causal ? 1 : 0}};
  for (const View& view : operands) key.add(view);
  return cached_plan(key, [&] {
    AttentionGraph graph =
        risks_nan(p, operands)
            ? AttentionGraph{.refusal = "its gradient can be NaN for an odd multiple of 64 keys"}
            : build_attention_graph(handle, operands, p.scale, p.causal);
    struct Reported {
      std::set<std::string> refusals;
    };
    if (!graph.run && rank_local<Reported>().refusals.insert(graph.refusal).second) {
      std::fprintf(stderr, "lockstep: attention on %s takes a slower kernel than cuDNN's: %s\n",
                   to_string(p.query.shape).c_str(), graph.refusal.c_str());
    }
    return graph;
  });
}

// A run of samples and a run of groups. A group is a head of keys with the queries that read it.
struct Part {
  int64_t samples;
  int64_t groups;
};

std::vector<View> cut_out(std::vector<View> operands, const Part& first, const Part& most) {
  const int64_t groups = operands[kKey].shape[1];
  for (View& view : operands) {
    const int64_t heads = view.shape[1] / groups;
    const int64_t offset = first.samples * view.strides[0] + first.groups * heads * view.strides[1];
    view.address = view.data<std::byte>() + offset * element_size(view.dtype);
    view.shape[0] = std::min(most.samples, view.shape[0] - first.samples);
    view.shape[1] = std::min(most.groups, groups - first.groups) * heads;
  }
  View& stats = operands[kLogSumExp];
  stats.shape.insert(3, 1);
  stats.strides = contiguous_strides(stats.shape);
  return operands;
}

// False if cuDNN did not do all of it.
bool try_cudnn(const AttentionProblem& p, const std::vector<View>& operands, const Part& most,
               Stream& stream) {
  if (!suits_cudnn(p, operands)) return false;
  for (int64_t sample = 0; sample < p.key.shape[0]; sample += most.samples) {
    for (int64_t group = 0; group < p.key.shape[1]; group += most.groups) {
      const std::vector<View> part = cut_out(operands, {sample, group}, most);
      if (alignment_of(part[kLogSumExp]) < 16) return false;
      const AttentionGraph& graph = graph_for(p, part, stream);
      if (!graph.run) return false;
      const View scratch = workspace({graph.workspace_bytes}, DType::uint8);
      const ProfilerRange range;
      graph.run(cudnn_handle(stream), part, scratch.address);
    }
  }
  return true;
}

void attention(const Attention& k, Stream& stream) {
  const AttentionProblem& p = k.problem;
  const Part whole{p.key.shape[0], p.key.shape[1]};
  const std::vector<View> operands{p.query, p.key, p.value, k.output, k.log_sum_exp};
  const bool suits_ours = suits_tensor_kernels(p, operands);
  if (!(suits_ours && runs_hopper_code()) && try_cudnn(p, operands, whole, stream)) return;
  suits_ours ? tensor_attention(k, stream) : tiled_attention(k, stream);
}

Part largest_backward_part(const AttentionProblem& p) {
  // How many of `count` runs of `rows` queries go together.
  const auto together = [&](int64_t count, int64_t rows) {
    const int64_t most = std::max<int64_t>(most_backward_scores() / (rows * p.key.shape[2]), 1);
    if (most >= count) return count;
    const auto even = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)));
    return rows % 4 == 0 ? even : std::max<int64_t>(even, 4);  // keeps log_sum_exp aligned
  };
  const int64_t groups = p.key.shape[1];
  const int64_t rows = p.query.shape[1] * p.query.shape[2];
  const int64_t samples = together(p.key.shape[0], rows);
  return {samples, samples > 1 ? groups : together(groups, rows / groups)};
}

void attention_grad(const AttentionGrad& k, Stream& stream) {
  const AttentionProblem& p = k.problem;
  const std::vector<View> operands{p.query,      p.key,         p.value,
                                   k.output,     k.log_sum_exp, k.grad_output,
                                   k.grad_query, k.grad_key,    k.grad_value};
  const bool suits_ours = suits_tensor_kernels(p, operands);
  if (!(suits_ours && runs_hopper_code()) &&
      try_cudnn(p, operands, largest_backward_part(p), stream))
    return;
  suits_ours ? tensor_attention_grad(k, stream) : tiled_attention_grad(k, stream);
}

const Register<Attention> registered(Device::cuda, attention);
const Register<AttentionGrad> registered_grad(Device::cuda, attention_grad);

}  // namespace
}  // namespace lockstep::cuda
