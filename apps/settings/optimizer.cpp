// The `optimizer` section.
#include <algorithm>

#include "apps/settings/deepspeed_schedules.hpp"
#include "apps/settings/settings.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/nn/optimizers/muon.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

const RegisterKeys optimizer_keys{
    {.name = "optimizer.type",
     .type = ValueType::one_of({"adamw", "adam", "sgd", "muon"}),
     .default_value = "adamw",
     .help = "The update rule. With muon, embeddings, heads and what is no matrix take adamw.",
     .stands_for_section = true},
    {"optimizer.lr", KeyKind::recipe, ValueType::number(0), "1e-3", "The peak learning rate."},
    {"optimizer.betas", KeyKind::recipe, ValueType::number(0, 1).list(2), "[0.9, 0.999]",
     "The decay rates of Adam's two moments."},
    {"optimizer.eps", KeyKind::recipe, ValueType::number(0), "1e-8",
     "Added to the denominator of Adam's update."},
    {"optimizer.momentum", KeyKind::recipe, ValueType::number(0, 1), "0",
     "The momentum of sgd, and of muon, whose default is 0.95."},
    {"optimizer.dampening", KeyKind::recipe, ValueType::number(0), "0",
     "The share of each gradient that SGD's momentum leaves out."},
    {"optimizer.nesterov", KeyKind::recipe, ValueType::boolean(), "false",
     "Whether SGD's momentum is Nesterov's."},
    {"optimizer.weight_decay", KeyKind::recipe, ValueType::number(0), "0",
     "Decoupled for adamw and muon, added to the gradient for adam and sgd."},
    {"optimizer.decay_all", KeyKind::recipe, ValueType::boolean(), "false",
     "Whether weight decay also shrinks biases and norms."},
};

/// Adam with a first beta that follows the count of updates.
template <class Options>
class CyclingAdam : public UpdateRule {
 public:
  CyclingAdam(const Options& options, std::function<double(int64_t)> momentum)
      : options_(options), momentum_(std::move(momentum)) {}

  std::vector<std::string> state_names() const override {
    return make_update_rule(options_)->state_names();
  }
  bool has_same_bits_on_host() const override { return true; }
  void apply(const Update& update) const override {
    Options options = options_;
    options.betas[0] = momentum_(update.step);
    make_update_rule(options)->apply(update);
  }

 private:
  Options options_;
  std::function<double(int64_t)> momentum_;
};

template <class Options>
std::shared_ptr<const UpdateRule> read_adam(const Config& config, double decay) {
  const std::vector<double> betas = config.numbers("optimizer.betas");
  const Options options{
      .betas = {betas[0], betas[1]}, .eps = config.number("optimizer.eps"), .weight_decay = decay};
  if (auto momentum = read_momentum_cycle(config)) {
    return std::make_shared<CyclingAdam<Options>>(options, std::move(momentum));
  }
  return make_update_rule(options);
}

std::shared_ptr<const UpdateRule> read_rule(const Config& config, double decay) {
  if (config.is("optimizer.type", "sgd")) {
    if (config.boolean("optimizer.nesterov") &&
        (config.number("optimizer.momentum") == 0 || config.number("optimizer.dampening") != 0)) {
      config.reject("optimizer.nesterov",
                    "that needs a momentum and no dampening. Set optimizer.momentum above 0, and "
                    "optimizer.dampening to 0.");
    }
    return make_update_rule(SGDOptions{.momentum = config.number("optimizer.momentum"),
                                       .dampening = config.number("optimizer.dampening"),
                                       .weight_decay = decay,
                                       .nesterov = config.boolean("optimizer.nesterov")});
  }
  if (config.is("optimizer.type", "adam")) {
    return read_adam<AdamOptions>(config, decay);
  }
  return read_adam<AdamWOptions>(config, decay);
}

}  // namespace

void resolve_momentum(Config& config) {
  if (!config.is("optimizer.type", "muon") || config.is_set("optimizer.momentum")) return;
  config.resolve("optimizer.momentum", fmt::format("{}", MuonOptions().momentum));
}

OptimizerSettings read_optimizer(const Config& config) {
  const double decay = config.number("optimizer.weight_decay");
  OptimizerSettings settings{.lr = config.number("optimizer.lr"), .rule = read_rule(config, decay)};
  if (!config.boolean("optimizer.decay_all")) settings.undecayed_rule = read_rule(config, 0);
  if (config.is("optimizer.type", "muon")) {
    settings.matrix_rule = make_update_rule(
        MuonOptions{.momentum = config.number("optimizer.momentum"), .weight_decay = decay});
  }
  return settings;
}

Optimizer OptimizerSettings::optimizer_for(const ModuleBase& model) const {
  Optimizer optimizer(rule, lr);
  std::vector<Tensor> spared = model.parameters();
  std::erase_if(spared, [](const Tensor& parameter) { return parameter.dim() >= 2; });
  if (!spared.empty() && undecayed_rule) optimizer.add_param_group({spared, undecayed_rule, lr});
  if (matrix_rule) optimizer.add_param_group({hidden_matrices(model), matrix_rule, lr});
  return optimizer;
}

std::string describe_idle_keys(const Config& config) {
  std::string lines;
  // `name` is a key, or a section with its final dot.
  const auto note = [&](const std::string& name, const char* because, bool is_idle) {
    for (const Key& key : config_keys()) {
      const bool is_meant = name.ends_with('.') ? key.name.starts_with(name) : key.name == name;
      if (!is_idle || !is_meant || !config.is_set(key.name) || config.is_default(key.name))
        continue;
      lines +=
          fmt::format("note: {} has no effect, since {}\n", key.name, config.describe(because));
    }
  };
  const bool is_sgd = config.is("optimizer.type", "sgd");
  note("optimizer.betas", "optimizer.type", is_sgd);
  note("optimizer.eps", "optimizer.type", is_sgd);
  note("optimizer.momentum", "optimizer.type", !is_sgd && !config.is("optimizer.type", "muon"));
  note("optimizer.dampening", "optimizer.type", !is_sgd);
  note("optimizer.nesterov", "optimizer.type", !is_sgd);
  note("schedule.cycle.momentum", "optimizer.type", is_sgd);
  note("loss_scale.", "precision", !config.is("precision", "fp16"));

  const std::string& type = config.text("schedule.type");
  const bool is_cosine = type == "warmup_cosine_lr";
  note("schedule.min_lr", "schedule.type", type == "constant" || is_cosine);
  note("schedule.decay_steps", "schedule.type", type != "wsd");
  note("schedule.warmup", "schedule.type", type == "one_cycle");
  note("schedule.warmup_ratio", "schedule.type", type == "one_cycle");
  note("schedule.convention", "schedule.type", has_deepspeed_schedule(config));
  note("schedule.cycle.", "schedule.type", type != "one_cycle");
  note("schedule.warmup_type", "schedule.type", !type.starts_with("warmup_"));
  note("schedule.total_steps", "schedule.type", type != "warmup_decay_lr" && !is_cosine);
  note("schedule.warmup_min_ratio", "schedule.type", !is_cosine);
  note("schedule.cos_min_ratio", "schedule.type", !is_cosine);
  return lines;
}

}  // namespace lockstep::apps
