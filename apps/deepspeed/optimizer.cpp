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

void copy_flag(Translation& file, const Field& field, const std::string& key) {
  if (field.has_value()) file.set(field, key, field.is_true() ? "true" : "false");
}

void copy_numbers(Translation& file, const Field& params,
                  std::initializer_list<std::string> names) {
  for (const std::string& name : names)
    file.copy_number(file.find(params, name), "optimizer." + name);
}

/// For settings that the library has and a config lacks.
void require_default(Translation& file, const Field& params, const std::string& name,
                     double value) {
  if (const Field field = file.find(params, name); field.has_value() && field.number() != value) {
    field.reject_feature(fmt::format("another {} than {} in a config", name, value));
  }
}

void read_lamb(Translation& file, const Field& type, const Field& params) {
  file.set(type, "optimizer.type", "lamb");
  copy_numbers(file, params, {"weight_decay", "eps"});
  read_betas(file, file.find(params, "betas"));
  copy_flag(file, file.find(params, "bias_correction"), "optimizer.bias_correction");
  const Field least = file.find(params, "min_coeff");
  const Field most = file.find(params, "max_coeff");
  if (least.has_value() || most.has_value()) {
    const std::vector<double> limits = file.config().numbers("optimizer.trust_ratio");
    file.set(most.has_value() ? most : least, "optimizer.trust_ratio",
             fmt::format("[{}, {}]", least.has_value() ? least.number() : limits[0],
                         most.has_value() ? most.number() : limits[1]));
  }
  for (const char* name : {"amsgrad", "eps_inside_sqrt"}) {
    if (const Field field = file.find(params, name); field.is_true()) {
      field.reject_feature("a variant of LAMB");
    }
  }
}

void read_lion(Translation& file, const Field& type, const Field& params) {
  file.set(type, "optimizer.type", "lion");
  copy_numbers(file, params, {"weight_decay"});
  const Field betas = file.find(params, "betas");
  read_betas(file, betas);
  if (!betas.has_value()) file.set(betas, "optimizer.betas", "[0.9, 0.999]");
  file.differs(
      "Lion leaves a weight alone while its gradient and momentum are zero; DeepSpeed raises it");
}

void read_adagrad(Translation& file, const Field& type, const Field& params) {
  file.set(type, "optimizer.type", "adagrad");
  copy_numbers(file, params, {"weight_decay", "eps"});
  require_default(file, params, "lr_decay", 0);
  require_default(file, params, "initial_accumulator_value", 0);
}

void read_rmsprop(Translation& file, const Field& type, const Field& params) {
  file.set(type, "optimizer.type", "rmsprop");
  copy_numbers(file, params, {"weight_decay", "eps", "alpha", "momentum"});
  copy_flag(file, file.find(params, "centered"), "optimizer.centered");
}

void read_adafactor(Translation& file, const Field& type, const Field& params) {
  file.set(type, "optimizer.type", "adafactor");
  copy_numbers(file, params, {"weight_decay"});
  require_default(file, params, "beta2_decay", -0.8);
  require_default(file, params, "d", 1);
  if (const Field eps = file.find(params, "eps"); eps.has_value()) {
    eps.reject_feature("Adafactor's eps in a config");
  }
}

void read_sgd(Translation& file, const Field& type, const Field& params) {
  file.set(type, "optimizer.type", "sgd");
  copy_numbers(file, params, {"weight_decay", "momentum", "dampening"});
  copy_flag(file, file.find(params, "nesterov"), "optimizer.nesterov");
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
  } else if (name == "lamb") {
    read_lamb(file, type, params);
  } else if (name == "lion") {
    read_lion(file, type, params);
  } else if (name == "adagrad") {
    read_adagrad(file, type, params);
  } else if (name == "rmsprop") {
    read_rmsprop(file, type, params);
  } else if (name == "adafactor") {
    read_adafactor(file, type, params);
  } else if (name == "muon") {
    type.reject_feature("DeepSpeed's variant of Muon",
                        "Set Lockstep's optimizer.type to muon, which scales the rate differently, "
                        "and choose optimizer.lr anew.");
  } else {
    type.reject_feature(
        "another optimizer than Adam, AdamW, SGD, Lamb, Lion, Adagrad, RMSprop and Adafactor",
        "Use one of those, or set Lockstep's optimizer.type to replace the block.");
  }
  const bool has_high_rate = name == "adagrad" || name == "rmsprop" || name == "adafactor";
  file.copy_number(file.find(params, "lr"), "optimizer.lr", has_high_rate ? "0.01" : "");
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
