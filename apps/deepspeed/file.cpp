// The top level of a DeepSpeed file.
#include "apps/deepspeed/translation.hpp"
#include "lockstep/apps/deepspeed.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace apps::deepspeed {
namespace {

const RegisterKeys file_keys{
    {"deepspeed", KeyKind::recipe, ValueType::one_of({"none"}) | ValueType::path(), "none",
     "A [DeepSpeed config](migrating.md), which supplies the keys that are not set here."},
};

void read_clipping(Translation& file) {
  const Field current = file.find("gradient_clipping");
  const Field old = file.find(file.find(file.find("optimizer"), "params"), "max_grad_norm");
  if (old.has_value() && current.has_value() && old.number() != current.number()) {
    old.reject(fmt::format("{}, which has replaced that key. Keep only one.", current.describe()));
  }
  if (old.is_present()) file.notice(old, "is an old name of gradient_clipping");
  const Field& clip = old.has_value() && !current.has_value() ? old : current;
  // 1 is DeepSpeed's default, and also what Hugging Face's Trainer makes of "auto".
  file.set(clip, "optimizer.clip", clip.has_value() ? fmt::format("{}", clip.number()) : "1");
}

void read_monitors(Translation& file) {
  const Field board = file.find("tensorboard");
  if (const Field enabled = file.find(board, "enabled"); enabled.has_value()) {
    file.set(enabled, "log.tensorboard", enabled.is_true() ? "true" : "false");
  }
  file.skip(board, {"output_path", "job_name"});  // the events go into the run folder
  file.ignore_unknown_keys(board);
  for (const char* name : {"wandb", "comet", "csv_monitor"}) {
    const Field monitor = file.find(name);
    if (file.find(monitor, "enabled").is_true()) {
      file.notice(monitor, "gets nothing: each step is in metrics.jsonl in the run folder");
    } else {
      file.skip(file.root(), {name});
    }
  }
}

void read_activation_checkpointing(Translation& file) {
  const Field block = file.find("activation_checkpointing");
  if (!block.is_present()) return;
  file.notice(block, file.config().is("recompute", "none")
                         ? "does not turn recomputation on, in DeepSpeed or here. For that, set "
                           "`recompute: blocks` in the YAML file, or give recompute=blocks"
                         : "is not needed, since " + file.config().describe("recompute"));
}

void skip_the_rest(Translation& file) {
  file.skip(file.root(), {"aio",
                          "autotuning",
                          "checkpoint",
                          "comms_logger",
                          "compile",
                          "dataloader_drop_last",
                          "datastates",
                          "disable_allgather",
                          "disable_python_gc",
                          "dump_state",
                          "flops_profiler",
                          "gradient_predivide_factor",
                          "graph_harvesting",
                          "hybrid_engine",
                          "log_level",
                          "managed_gradient_accumulation",
                          "memory_breakdown",
                          "nebula",
                          "prescale_gradients",
                          "seq_parallel_communication_data_type",
                          "sparse_gradients",
                          "steps_per_print",
                          "timers",
                          "use_data_before_expert_parallelism",
                          "vocabulary_size",
                          "wall_clock_breakdown",
                          "zero_allow_untested_optimizer",
                          "zero_force_ds_cpu_optimizer"});
  const size_t count = file.root().node->children.size() / 2;
  if (count > 0 && file.unknown_keys(file.root()).size() == count) {
    fail<InputError>(
        "{} has none of DeepSpeed's keys, such as train_batch_size or "
        "zero_optimization. Name the DeepSpeed config itself.",
        file.root().origin);
  }
  file.ignore_unknown_keys(file.root());
}

}  // namespace
}  // namespace apps::deepspeed

std::string apply_deepspeed(Config& config, int ranks) {
  using namespace apps::deepspeed;
  if (config.is("deepspeed", "none")) return "";
  Config translated = config;  // so that a refusal changes nothing
  Translation file(translated, config.text("deepspeed"));
  const std::function<void(Translation&)> parts[] = {
      refuse_missing_features,
      [=](Translation& same) { read_batch(same, ranks); },
      read_optimizer,
      read_scheduler,
      read_clipping,
      read_precision,
      read_zero,
      read_monitors,
      read_activation_checkpointing};
  std::string refusals;  // of all parts, so that one attempt shows what stands in the way
  for (const auto& read : parts) {
    try {
      read(file);
    } catch (const InputError& error) {
      const std::string line = fmt::format("\n{}", error.what());
      if (refusals.find(line) == std::string::npos) refusals += line;
    }
  }
  if (!refusals.empty()) throw InputError(refusals.substr(1));
  skip_the_rest(file);
  translated.resolve("deepspeed", "none");
  config = translated;
  return file.report();
}

}  // namespace lockstep
