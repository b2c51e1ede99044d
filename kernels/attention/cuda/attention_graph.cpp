#include "kernels/attention/cuda/attention_graph.hpp"

int64_t lockstep::cuda::most_backward_scores() { return int64_t{1} << 28; }  // 512 MiB

#if __has_include(<cudnn_frontend.h>)

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include "lockstep/runtime/error.hpp"

namespace lockstep::cuda {
namespace {

namespace frontend = cudnn_frontend;
using frontend::DataType_t;
using frontend::graph::Graph;
using frontend::graph::Tensor_attributes;
using Node = std::shared_ptr<Tensor_attributes>;

int64_t uid_of(size_t operand) { return static_cast<int64_t>(operand) + 1; }

void describe(Tensor_attributes& tensor, const std::vector<View>& operands, size_t operand) {
  const View& view = operands[operand];
  const DataType_t narrow = view.dtype == DType::float16 ? DataType_t::HALF : DataType_t::BFLOAT16;
  tensor.set_uid(uid_of(operand))
      .set_dim({view.shape.begin(), view.shape.end()})
      .set_stride({view.strides.begin(), view.strides.end()})
      .set_data_type(view.dtype == DType::float32 ? DataType_t::FLOAT : narrow);
}

void define(Graph& graph, const std::vector<View>& operands, float scale, bool causal) {
  const auto input = [&](GraphOperand operand) {
    Tensor_attributes tensor;
    describe(tensor.set_name("operand " + std::to_string(operand)), operands, operand);
    return graph.tensor(tensor);
  };
  const auto output = [&](const Node& node, GraphOperand operand) {
    describe(node->set_output(true), operands, operand);
  };
  const bool is_half = operands[kQuery].dtype == DType::float16;
  graph.set_io_data_type(is_half ? DataType_t::HALF : DataType_t::BFLOAT16)
      .set_intermediate_data_type(DataType_t::FLOAT)
      .set_compute_data_type(DataType_t::FLOAT);
  const Node query = input(kQuery);
  const Node key = input(kKey);
  const Node value = input(kValue);
  if (operands.size() == kGradOutput) {
    frontend::graph::SDPA_attributes options;
    options.set_name("attention").set_generate_stats(true).set_attn_scale(scale);
    options.set_causal_mask(causal);
    const auto [result, stats] = graph.sdpa(query, key, value, options);
    output(result, kOutput);
    output(stats, kLogSumExp);
  } else {
    frontend::graph::SDPA_backward_attributes options;
    options.set_name("attention_grad").set_deterministic_algorithm(true).set_attn_scale(scale);
    options.set_causal_mask(causal);
    const auto [grad_query, grad_key, grad_value] = graph.sdpa_backward(
        query, key, value, input(kOutput), input(kGradOutput), input(kLogSumExp), options);
    output(grad_query, kGradQuery);
    output(grad_key, kGradKey);
    output(grad_value, kGradValue);
  }
}

// An older cuDNN promises it on Hopper alone, and elsewhere may take the option without a word.
bool has_deterministic_backward() {
  constexpr int kHopper = 9;
  int device = 0;
  int major = 0;
  check(cudaGetDevice(&device), "asking for the GPU's number");
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device),
        "asking for the GPU's kind");
  return major == kHopper || cudnnGetVersion() >= 91801;
}

}  // namespace

AttentionGraph build_attention_graph(cudnnHandle_t handle, const std::vector<View>& operands,
                                     float scale, bool causal) {
  if (operands.size() > kGradOutput && !has_deterministic_backward()) {
    return {.refusal = "on this GPU its gradient is deterministic only from cuDNN 9.18.1"};
  }
  const auto graph = std::make_shared<Graph>();
  define(*graph, operands, scale, causal);
  AttentionGraph result;
  // The heuristics' first choice that builds; nothing is timed.
  frontend::error_t status = graph->build(handle, {frontend::HeurMode_t::A});
  if (status.is_good()) status = graph->get_workspace_size(result.workspace_bytes);
  if (status.is_bad()) return {.refusal = status.get_message()};

  result.run = [graph](cudnnHandle_t on, const std::vector<View>& views, void* workspace) {
    std::unordered_map<int64_t, void*> addresses;
    for (size_t i = 0; i < views.size(); ++i) addresses[uid_of(i)] = views[i].address;
    frontend::error_t outcome = graph->execute(on, addresses, workspace);
    if (outcome.is_bad()) throw Error("cuDNN's attention failed: " + outcome.get_message());
  };
  return result;
}

}  // namespace lockstep::cuda

#else

lockstep::cuda::AttentionGraph lockstep::cuda::build_attention_graph(cudnnHandle_t,
                                                                     const std::vector<View>&,
                                                                     float, bool) {
  return {.refusal = "this build lacks cuDNN's front end; see docs/gpu.md"};
}

#endif
