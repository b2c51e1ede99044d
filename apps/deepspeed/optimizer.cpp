// The `optimizer` block.
#include <algorithm>
#include <cctype>

#include "apps/deepspeed/translation.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps::deepspeed {
namespace {

std::string lower_case(std::string text) {
  std::transform(text.begin(), text.end(), text.begin(),
                 [](unsigned char byte) { return static_cast<char>(std::tolower(byte)); });
  return text;
}

void read_betas(Translation& file, const Field& betas) {
  if (!betas.has_value()) {
    file.leave(betas, "optimizer.betas");
    return;
  }
  const auto& items = betas.node->children;
  if (betas.is_block() || items.size() != 2)
    betas.reject("must be two numbers, as in [0.9, 0.999].");
  const auto beta = [&](int i) {
    const Field item{betas.name, betas.origin, items[i].get()};
    return item.is_auto() ? file.config().numbers("optimizer.betas")[i] : item.number();
  };
  file.set(betas, "optimizer.betas", fmt::format("[{}, {}]", beta(0), beta(1)));
}

void read_adam(Translation& file, const Field& type, const Field& params) {
  const Field mode = file.find(params, "adam_w_mode");
  const bool is_named_adamw = lower_case(type.text()) == "adamw";
  const bool is_decoupled = !mode.is_false() || is_named_adamw;
  file.set(type, "optimizer.type", is_decoupled ? "adamw" : "adam");
  if (mode.is_false() && is_named_adamw) file.notice(mode, "is ignored for AdamW, as in DeepSpeed");
  if (!mode.is_present() && !is_named_adamw) {
    file.notice(type, "is Adam, which in DeepSpeed means AdamW unless adam_w_mode is false");
  }

  const bool is_torch_adamw = file.find(params, "torch_adam").is_true() && is_decoupled;
  file.copy_number(file.find(params, "weight_decay"), "optimizer.weight_decay",
                   is_torch_adamw ? "0.01" : "");
  file.copy_number(file.find(params, "eps"), "optimizer.eps");
  read_betas(file, file.find(params, "betas"));

  if (const Field field = file.find(params, "amsgrad"); field.is_true())
    field.reject_feature("AMSGrad");
  if (const Field field = file.find(params, "bias_correction"); field.is_false()) {
    field.reject_feature("Adam without bias correction");
  }
  if (const Field field = file.find(params, "fp32_optimizer_states"); field.is_false()) {
    field.reject_feature("optimizer state in 16 bits");
  }
}

void read_sgd(Translation& file, const Field& type, const Field& params) {
  file.set(type, "optimizer.type", "sgd");
  for (const std::string name : {"weight_decay", "momentum", "dampening"}) {
    file.copy_number(file.find(params, name), "optimizer." + name);
  }
  if (const Field nesterov = file.find(params, "nesterov"); nesterov.has_value()) {
    file.set(nesterov, "optimizer.nesterov", nesterov.is_true() ? "true" : "false");
  }
}

}  // namespace

void read_optimizer(Translation& file) {
  const Field block = file.find("optimizer");
  const Field type = file.find(block, "type");
  const Field params = file.find(block, "params");
  if (!type.has_value()) {
    if (block.is_block()) file.notice(block, "is ignored, as in DeepSpeed, since it names no type");
    return;
  }
  const std::string name = lower_case(type.text());
  if (name == "adam" || name == "adamw") {
    read_adam(file, type, params);
  } else if (name == "sgd") {
    read_sgd(file, type, params);
  } else if (file.is_overridden("optimizer.type")) {
    file.leave(block, "optimizer.type");
    return;
  } else if (name == "muon") {
    type.reject_feature("DeepSpeed's variant of Muon",
                        "Set Lockstep's optimizer.type to muon, which scales the rate differently, "
                        "and choose optimizer.lr anew.");
  } else {
    type.reject_feature("another optimizer than Adam, AdamW and SGD",
                        "Use one of those, or set Lockstep's optimizer.type to replace the block.");
  }
  file.copy_number(file.find(params, "lr"), "optimizer.lr");
  file.set(block, "optimizer.decay_all", "true");

  if (const Field field = file.find(params, "maximize"); field.is_true()) {
    field.reject_feature("gradient ascent", "Remove it, and negate the loss.");
  }
  file.find(params, "max_grad_norm");  // read with gradient_clipping
  file.skip(params, {"capturable", "differentiable", "foreach", "fused", "set_grad_none"});
  file.refuse_unknown_keys(params);
  file.skip(block, {"legacy_fusion"});
  file.ignore_unknown_keys(block);
}

}  // namespace lockstep::apps::deepspeed
