// The `fp16`, `bf16` and `data_types` blocks, and the communication type.
#include <algorithm>
#include <cmath>

#include "apps/config/numbers.hpp"
#include "apps/deepspeed/translation.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps::deepspeed {
namespace {

std::string dtype_of(const Field& field) {
  const std::string name = field.text().substr(field.text().starts_with("torch.") ? 6 : 0);
  if (name == "fp32" || name == "float32" || name == "float") return "fp32";
  if (name == "fp16" || name == "float16" || name == "half") return "fp16";
  if (name == "bf16" || name == "bfloat16" || name == "bfp16") return "bf16";
  field.reject("must be fp32, bf16 or fp16.");
}

void read_dynamic_scale(Translation& file, const Field& fp16) {
  constexpr int kLargestPower = 64;
  constexpr double kSmallestScale = 0x1p-24;
  if (const Field power = file.find(fp16, "initial_scale_power"); power.has_value()) {
    file.set(power, "loss_scale.initial",
             spell_number(std::ldexp(1.0, power.integer(0, kLargestPower))));
  }
  file.copy_number(file.find(fp16, "loss_scale_window"), "loss_scale.growth_interval");
  const Field hysteresis = file.find(fp16, "hysteresis");
  file.set(
      hysteresis, "loss_scale.hysteresis",
      std::to_string(hysteresis.has_value() ? std::max<int64_t>(hysteresis.integer(0), 1) : 2));
  if (const Field field = file.find(fp16, "consecutive_hysteresis"); field.has_value()) {
    file.set(field, "loss_scale.consecutive_hysteresis", field.is_true() ? "true" : "false");
  }
  if (const Field least = file.find(fp16, "min_loss_scale"); least.has_value()) {
    file.set(least, "loss_scale.minimum",
             spell_number(least.number() == 0 ? kSmallestScale : least.number()));
  }
  file.differs("one rule moves the loss scale at every stage, and a doubling halves no gradient");
}

void read_loss_scale(Translation& file, const Field& fp16) {
  const Field fixed = file.find(fp16, "loss_scale");
  bool has_rule = false;
  for (const char* name : {"initial_scale_power", "loss_scale_window", "hysteresis",
                           "consecutive_hysteresis", "min_loss_scale"}) {
    if (file.find(fp16, name).is_present()) has_rule = true;
  }
  if (!file.config().is("precision", "fp16") || !fp16.is_block()) {
    if (has_rule || fixed.is_present())
      file.notice(fp16, "is off, so its loss scale has no effect");
  } else if (!fixed.has_value() || fixed.number() == 0) {
    read_dynamic_scale(file, fp16);
  } else {
    file.copy_number(fixed, "loss_scale.initial");
    file.set(fixed, "loss_scale.growth_interval", "0");
    if (fixed.number() < 1) file.copy_number(fixed, "loss_scale.minimum");
    if (has_rule) file.notice(fixed, "is fixed, so the keys for a dynamic scale have no effect");
  }
}

/// Older releases of DeepSpeed ignored unknown keys here, and many files have some. But one that is
/// close to a real key is a slip, which would change the result.
void check_remaining_keys(Translation& file, const Field& block) {
  for (const auto& [field, suggestion] : file.unknown_keys(block)) {
    if (!suggestion.empty())
      fail<InputError>("{}: unknown key {}.{}", field.origin, field.name, suggestion);
  }
  file.ignore_unknown_keys(block);
}

void refuse_if_true(const Field& field, bool is_in_force, const char* feature) {
  if (field.is_true() && is_in_force) field.reject_feature(feature);
}

void read_data_types(Translation& file) {
  const Field block = file.find("data_types");
  const std::string precision = file.config().text("precision");
  const Field param = file.find(block, "param_dtype");
  if (param.has_value() && dtype_of(param) != precision && !file.is_overridden("precision")) {
    param.reject(fmt::format("the precision is {}. Make the two agree.", precision));
  }
  const Field sums = file.find(block, "grad_accum_dtype");
  if (const std::string theirs = sums.has_value() ? dtype_of(sums) : precision; theirs != "fp32") {
    file.differs(fmt::format("gradients accumulate in fp32; DeepSpeed would use {}", theirs));
  } else if (sums.has_value()) {
    file.explain(sums.name + " -> fp32, as always here");
  }
  file.skip(block, {"param_dtype", "buffer_dtype"});
  file.ignore_unknown_keys(block);

  const Field sent = file.find("communication_data_type");
  if (sent.has_value()) {
    file.set(sent, "reduce_dtype", dtype_of(sent));
  } else if (precision != "fp32" && !file.is_overridden("reduce_dtype")) {
    file.differs(fmt::format(
        "gradients travel in fp32; DeepSpeed would use {}, as reduce_dtype can", precision));
  }
}

}  // namespace

void read_precision(Translation& file) {
  const Field fp16 = file.find("fp16");
  const Field old_bf16 = file.find("bfloat16");
  const Field bf16 = file.find("bf16").is_present() ? file.find("bf16") : old_bf16;
  if (old_bf16.is_present() && old_bf16.node != bf16.node) {
    file.notice(old_bf16, "is ignored, as in DeepSpeed, since there is a bf16 block");
  }

  const Field fp16_on = file.find(fp16, "enabled");
  const Field bf16_on = file.find(bf16, "enabled");
  if (fp16_on.is_true() && bf16_on.is_true()) {
    bf16_on.reject(fmt::format("so is {}. Enable only one of the two.", fp16_on.name));
  }
  for (const auto& [enabled, name] : {std::pair{fp16_on, "fp16"}, std::pair{bf16_on, "bf16"}}) {
    const bool is_beaten = enabled.is_false() && file.config().is("precision", name);
    if (enabled.is_true()) file.set(enabled, "precision", name);
    if (is_beaten || (enabled.is_auto() && !fp16_on.is_true() && !bf16_on.is_true()))
      file.leave(enabled, "precision");
  }

  read_loss_scale(file, fp16);
  const bool is_fp16 = file.config().is("precision", "fp16");
  const bool is_bf16 = file.config().is("precision", "bf16");
  refuse_if_true(file.find(fp16, "fp16_master_weights_and_grads"), is_fp16,
                 "master weights in 16 bits");
  refuse_if_true(file.find(bf16, "bf16_master_weights_and_grads"), is_bf16,
                 "master weights in 16 bits");
  refuse_if_true(file.find(bf16, "bf16_optimizer_states"), is_bf16, "optimizer state in 16 bits");
  if (file.find(bf16, "check_grad_overflow").is_false() && is_bf16) {
    file.differs("a step whose gradient is not finite is always skipped");
  }
  file.skip(fp16, {"auto_cast"});
  file.skip(bf16, {"immediate_grad_update"});
  check_remaining_keys(file, fp16);
  check_remaining_keys(file, bf16);
  read_data_types(file);
}

}  // namespace lockstep::apps::deepspeed
