// The `optimizer` section.
#include <algorithm>

#include "apps/settings/deepspeed_schedules.hpp"
#include "apps/settings/settings.hpp"
#include "lockstep/nn/optimizers/adafactor.hpp"
#include "lockstep/nn/optimizers/adagrad.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/nn/optimizers/lamb.hpp"
#include "lockstep/nn/optimizers/lion.hpp"
#include "lockstep/nn/optimizers/muon.hpp"
#include "lockstep/nn/optimizers/rmsprop.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

const RegisterKeys optimizer_keys{
    {.name = "optimizer.type",
     .type = ValueType::one_of(
         {"adamw", "adam", "sgd", "muon", "rmsprop", "adagrad", "adafactor", "lamb", "lion"}),
     .default_value = "adamw",
     .help = "The update rule. With muon, embeddings, heads and what is no matrix take adamw.",
     .stands_for_section = true},
    {"optimizer.lr", KeyKind::recipe, ValueType::number(0), "1e-3", "The peak learning rate."},
    {"optimizer.betas", KeyKind::recipe, ValueType::number(0, 1).list(2), "[0.9, 0.999]",
     "The decay rates of the moments of adamw, adam and lamb, and of lion, whose default is "
     "[0.9, 0.99]."},
    {"optimizer.eps", KeyKind::recipe, ValueType::number(0), "1e-8",
     "Added to the update's denominator. For adagrad the default is 1e-10."},
    {"optimizer.momentum", KeyKind::recipe, ValueType::number(0, 1), "0",
     "The momentum of sgd and rmsprop, and of muon, whose default is 0.95."},
    {"optimizer.dampening", KeyKind::recipe, ValueType::number(0), "0",
     "The share of each gradient that SGD's momentum leaves out."},
    {"optimizer.nesterov", KeyKind::recipe, ValueType::boolean(), "false",
     "Whether SGD's momentum is Nesterov's."},
    {"optimizer.weight_decay", KeyKind::recipe, ValueType::number(0), "0",
     "Added to the gradient for adam, sgd, rmsprop and adagrad, and decoupled for the others."},
    {"optimizer.alpha", KeyKind::recipe, ValueType::number(0, 1), "0.99",
     "The decay rate of rmsprop's mean square."},
    {"optimizer.centered", KeyKind::recipe, ValueType::boolean(), "false",
     "Whether rmsprop divides by the gradient's deviation, not by its root mean square."},
    {"optimizer.bias_correction", KeyKind::recipe, ValueType::boolean(), "true",
     "Whether lamb corrects its moments for their start at zero."},
    {"optimizer.trust_ratio", KeyKind::recipe, ValueType::number(0).list(2), "[0.01, 10]",
     "The least and the largest factor by which lamb scales a parameter's update."},
    {"optimizer.decay_all", KeyKind::recipe, ValueType::boolean(), "false",
     "Whether weight decay also shrinks biases and norms."},
};

/// A rule with a first beta that follows the count of updates.
template <class Options>
class CyclingBeta : public UpdateRule {
 public:
  CyclingBeta(const Options& options, std::function<double(int64_t)> momentum)
      : options_(options), momentum_(std::move(momentum)) {}

  std::vector<std::string> state_names() const override {
    return make_update_rule(options_)->state_names();
  }
  bool needs_whole_parameters() const override {
    return make_update_rule(options_)->needs_whole_parameters();
  }
  bool has_same_bits_on_host() const override {
    return make_update_rule(options_)->has_same_bits_on_host();
  }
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
std::shared_ptr<const UpdateRule> with_betas(const Config& config, Options options) {
  const std::vector<double> betas = config.numbers("optimizer.betas");
  options.betas = {betas[0], betas[1]};
  if (auto momentum = read_momentum_cycle(config)) {
    return std::make_shared<CyclingBeta<Options>>(options, std::move(momentum));
  }
  return make_update_rule(options);
}

std::shared_ptr<const UpdateRule> read_lamb(const Config& config, double decay) {
  const std::vector<double> limits = config.numbers("optimizer.trust_ratio");
  if (limits[0] > limits[1]) {
    config.reject("optimizer.trust_ratio", "the least factor comes first. Swap them.");
  }
  return with_betas(config,
                    LambOptions{.eps = config.number("optimizer.eps"),
                                .weight_decay = decay,
                                .bias_correction = config.boolean("optimizer.bias_correction"),
                                .min_coeff = limits[0],
                                .max_coeff = limits[1]});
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
  const std::string& type = config.text("optimizer.type");
  if (type == "adafactor") return make_update_rule(AdafactorOptions{.weight_decay = decay});
  if (type == "lion") return with_betas(config, LionOptions{.weight_decay = decay});
  if (type == "lamb") return read_lamb(config, decay);
  const double eps = config.number("optimizer.eps");
  if (type == "adagrad") return make_update_rule(AdaGradOptions{.weight_decay = decay, .eps = eps});
  if (type == "rmsprop") {
    return make_update_rule(RMSpropOptions{.alpha = config.number("optimizer.alpha"),
                                           .eps = eps,
                                           .weight_decay = decay,
                                           .momentum = config.number("optimizer.momentum"),
                                           .centered = config.boolean("optimizer.centered")});
  }
  if (type == "adam") return with_betas(config, AdamOptions{.eps = eps, .weight_decay = decay});
  return with_betas(config, AdamWOptions{.eps = eps, .weight_decay = decay});
}

}  // namespace

void resolve_optimizer_defaults(Config& config) {
  const auto resolve = [&](const char* type, const char* key, const std::string& value) {
    if (config.is("optimizer.type", type) && !config.is_set(key)) config.resolve(key, value);
  };
  resolve("muon", "optimizer.momentum", fmt::format("{}", MuonOptions().momentum));
  resolve("adagrad", "optimizer.eps", fmt::format("{}", AdaGradOptions().eps));
  const auto [first, second] = LionOptions().betas;
  resolve("lion", "optimizer.betas", fmt::format("[{}, {}]", first, second));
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
  const auto read_by = [&](const char* key, std::initializer_list<std::string_view> types) {
    note(key, "optimizer.type", std::ranges::count(types, config.text("optimizer.type")) == 0);
  };
  read_by("optimizer.betas", {"adamw", "adam", "muon", "lamb", "lion"});
  read_by("optimizer.eps", {"adamw", "adam", "muon", "lamb", "rmsprop", "adagrad"});
  read_by("optimizer.momentum", {"sgd", "muon", "rmsprop"});
  read_by("optimizer.dampening", {"sgd"});
  read_by("optimizer.nesterov", {"sgd"});
  read_by("optimizer.alpha", {"rmsprop"});
  read_by("optimizer.centered", {"rmsprop"});
  read_by("optimizer.bias_correction", {"lamb"});
  read_by("optimizer.trust_ratio", {"lamb"});
  read_by("schedule.cycle.momentum", {"adamw", "adam", "muon", "lamb", "lion"});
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
