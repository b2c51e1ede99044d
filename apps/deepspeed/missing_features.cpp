// The top-level keys that would change what is computed, and for which Lockstep has nothing.
#include <algorithm>

#include "apps/deepspeed/translation.hpp"

namespace lockstep::apps::deepspeed {
namespace {

struct Feature {
  const char* key;
  const char* description;
  const char* remedy = "Remove the block.";
};

constexpr const char* kUseHalf = "Remove the block, and enable bf16 or fp16 instead.";
constexpr const char* kUseStage3 = "Remove it. ZeRO stage 3 shards the parameters instead.";

/// Blocks with an `enabled` key.
constexpr Feature kSwitched[] = {
    {"amp", "Apex's mixed precision", kUseHalf},
    {"torch_autocast", "PyTorch's autocast", kUseHalf},
    {"progressive_layer_drop", "dropping layers"},
    {"curriculum_learning", "curriculum learning"},
    {"data_efficiency", "data sampling and token dropping"},
    {"eigenvalue", "quantization by eigenvalues"},
    {"quantize_training", "quantized training"},
    {"elasticity", "an elastic batch size",
     "Remove the block, and set train_batch_size: a run can resume on any number of ranks."},
};

/// Whether `enabled` is true anywhere below `block`.
bool enables_anything(Translation& file, const Field& block) {
  if (!block.is_block()) return false;
  if (file.find(block, "enabled").is_true()) return true;
  const auto members = file.unknown_keys(block);
  return std::any_of(members.begin(), members.end(),
                     [&](const auto& member) { return enables_anything(file, member.first); });
}

void refuse_split(const Field& parts, const char* description) {
  if (parts.has_value() && parts.number() > 1) parts.reject_feature(description, kUseStage3);
}

}  // namespace

void refuse_missing_features(Translation& file) {
  for (const auto& [key, description, remedy] : kSwitched) {
    const Field block = file.find(key);
    if (file.find(block, "enabled").is_true()) block.reject_feature(description, remedy);
    file.skip(file.root(), {key});
  }
  if (const Field block = file.find("compression_training"); enables_anything(file, block)) {
    block.reject_feature("pruning and quantization", "Remove the block.");
  }
  for (const auto& [key, description, remedy] :
       {Feature{"sparse_attention", "sparse attention"},
        Feature{"weight_quantization", "quantized weights"}}) {
    if (const Field block = file.find(key); block.is_block())
      block.reject_feature(description, remedy);
  }

  const Field tensor_parallel = file.find("tensor_parallel");
  refuse_split(file.find(tensor_parallel, "autotp_size"), "tensor parallelism");
  refuse_split(file.find(tensor_parallel, "tp_size"), "tensor parallelism");
  refuse_split(file.find(file.find(tensor_parallel, "tp"), "tp_size"), "tensor parallelism");
  refuse_split(file.find("sequence_parallel_size"), "sequence parallelism");
  refuse_split(file.find(file.find("pipeline"), "stages"), "pipeline parallelism");
  if (const Field block = file.find("expert_parallel"); file.find(block, "enabled").is_true()) {
    block.reject_feature("expert parallelism", kUseStage3);
  }
  if (const Field op = file.find("gradient_allreduce_op"); op.has_value() && op.text() != "mean") {
    op.reject_feature("gradients that are not averaged over the ranks",
                      "Remove it, and scale the rate.");
  }
  file.skip(file.root(), {"compression_training", "tensor_parallel", "sequence_parallel_size",
                          "pipeline", "expert_parallel", "gradient_allreduce_op"});
}

}  // namespace lockstep::apps::deepspeed
