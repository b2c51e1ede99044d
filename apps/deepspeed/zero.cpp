// The `zero_optimization` block.
#include <unistd.h>

#include <filesystem>

#include "apps/config/words.hpp"
#include "apps/deepspeed/translation.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps::deepspeed {
namespace {

constexpr const char* kFolder = "zero.offload_dir";

void read_nvme_path(Translation& file, const Field& path) {
  if (!path.has_value() || path.text().empty()) return;
  const std::string folder = std::filesystem::absolute(path.text());
  std::error_code error;
  if (file.config().is_set(kFolder)) {
    if (!file.config().is(kFolder, folder)) file.leave(path, kFolder);
  } else if (std::filesystem::is_directory(folder, error) && access(folder.c_str(), W_OK) == 0) {
    file.set(path, kFolder, folder);
  } else {
    // The path belongs to the machine on which the file was written, and changes no result.
    file.notice(path, fmt::format("is not used, since {} is no writable folder here. The working "
                                  "directory serves; {} names another",
                                  quote(folder), kFolder));
  }
}

/// `old` is the flag that came before the block. Below `first_stage`, DeepSpeed ignores both.
void read_offload(Translation& file, const Field& block, const Field& old, const char* key,
                  int first_stage) {
  if (old.is_true() && block.is_block()) {
    old.reject(fmt::format("{} has replaced that key. Keep only the block.", block.name));
  }
  const Field device = old.is_true() ? old : file.find(block, "device");
  const Field path = file.find(block, "nvme_path");
  const std::string place = old.is_true() ? "cpu" : device.has_value() ? device.text() : "";
  if (place != "none" && place != "cpu" && place != "nvme" && device.has_value()) {
    device.reject("must be none, cpu or nvme.");
  }
  const int64_t stage = file.config().integer("zero.stage");
  if (place.empty()) {
    file.leave(device, key);
  } else if (place != "none" && stage < first_stage) {
    file.notice(device, fmt::format("is ignored below stage {}, as in DeepSpeed", first_stage));
  } else if (place == "nvme" && stage < 3) {
    file.set(device, key, "cpu");
    file.notice(
        device,
        fmt::format("nvme means cpu below stage 3, as in DeepSpeed; {}=disk works here", key));
  } else {
    file.set(device, key, place == "nvme" ? "disk" : place);
  }
  if (file.config().is(key, "disk")) {
    read_nvme_path(file, path);
  } else {
    file.skip(block, {"nvme_path"});
  }
  file.skip(block, {"buffer_count", "buffer_size", "cpuadam_cores_perc", "fast_init", "max_in_cpu",
                    "pin_memory", "pipeline_read", "pipeline_write", "ratio", "super_offload"});
  file.ignore_unknown_keys(block);
}

void refuse_approximations(Translation& file, const Field& zero) {
  for (const char* name : {"zero_quantized_weights", "zero_quantized_nontrainable_weights",
                           "zero_quantized_gradients"}) {
    if (const Field field = file.find(zero, name); field.is_true())
      field.reject_feature("quantized communication");
  }
  for (const auto& [name, feature] : {std::pair{"zeropp_loco_param", "quantized communication"},
                                      {"zenflow", "delayed updates"},
                                      {"reflow", "Reflow's updates"}}) {
    if (const Field field = file.find(zero, name); field.is_block()) field.reject_feature(feature);
  }
}

void skip_tuning(Translation& file, const Field& zero) {
  file.skip(zero, {"allgather_bucket_size",
                   "allgather_partitions",
                   "allgather_sequential",
                   "compute_grad_norm",
                   "contiguous_gradients",
                   "cpu_offload_use_pin_memory",
                   "elastic_checkpoint",
                   "enable_sanity_checks",
                   "gather_16bit_weights_on_model_save",
                   "ignore_unused_parameters",
                   "leaf_module",
                   "legacy_stage1",
                   "load_from_fp32_weights",
                   "log_trace_cache_warnings",
                   "max_live_parameters",
                   "max_reuse_distance",
                   "memory_efficient_linear",
                   "mics_hierarchical_params_gather",
                   "mics_shard_size",
                   "model_persistence_threshold",
                   "module_granularity_threshold",
                   "overlap_comm",
                   "override_module_apply",
                   "param_persistence_threshold",
                   "parameter_alignment",
                   "pipeline_loading_checkpoint",
                   "prefetch_bucket_size",
                   "reduce_bucket_size",
                   "reduce_scatter",
                   "retain_gpu_grad_partition_until_step",
                   "round_robin_gradients",
                   "save_muon_momentum_buffer_in_memory",
                   "stage3_allgather_sequential",
                   "stage3_gather_16bit_weights_on_model_save",
                   "stage3_gather_fp16_weights_on_model_save",
                   "stage3_max_live_parameters",
                   "stage3_max_reuse_distance",
                   "stage3_model_persistence_threshold",
                   "stage3_module_granularity_threshold",
                   "stage3_param_persistence_threshold",
                   "stage3_prefetch_bucket_size",
                   "stage3_use_all_reduce_for_fetch_params",
                   "sub_group_size",
                   "use_all_reduce_for_fetch_params",
                   "use_multi_rank_bucket_allreduce",
                   "zero_hpz_partition_size"});
}

}  // namespace

void read_zero(Translation& file) {
  const Field zero = file.find("zero_optimization");
  if (!zero.is_block()) {
    if (zero.has_value()) file.set(zero, "zero.stage", zero.is_true() ? "1" : "0");
    return;
  }
  refuse_approximations(file, zero);
  if (const Field stage = file.find(zero, "stage"); stage.has_value()) {
    file.set(stage, "zero.stage", std::to_string(stage.integer(0, 3)));
  } else {
    file.leave(stage, "zero.stage");
  }
  read_offload(file, file.find(zero, "offload_optimizer"), file.find(zero, "cpu_offload"),
               "zero.offload_optimizer", 1);
  const Field oldest = file.find(zero, "cpu_offload_params");
  const Field old = file.find(zero, "cpu_offload_param");
  read_offload(file, file.find(zero, "offload_param"), old.is_present() ? old : oldest,
               "zero.offload_params", 3);
  skip_tuning(file, zero);
  file.ignore_unknown_keys(zero);
}

}  // namespace lockstep::apps::deepspeed
