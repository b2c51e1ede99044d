// The `optimizer` and `schedule` sections.
#include <algorithm>

#include "apps/train/settings.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/nn/optimizers/muon.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

const RegisterKeys keys{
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
    {"optimizer.weight_decay", KeyKind::recipe, ValueType::number(0), "0",
     "Decoupled for adamw and muon, added to the gradient for adam and sgd. It spares biases and "
     "norms."},
    {.name = "schedule.type",
     .type = ValueType::one_of({"constant", "linear", "cosine", "wsd"}),
     .default_value = "constant",
     .help = "How the rate falls after the warm-up; wsd holds it, and falls linearly at the end.",
     .stands_for_section = true},
    {"schedule.warmup", KeyKind::recipe, ValueType::integer(0), "0",
     "Steps over which the rate rises linearly to its peak."},
    {"schedule.min_lr", KeyKind::recipe, ValueType::number(0), "0", "The rate of the last step."},
    {"schedule.decay_steps", KeyKind::recipe, ValueType::one_of({"auto"}) | ValueType::integer(0),
     "auto", "The steps over which wsd falls; auto is a tenth of those after the warm-up."},
};

template <class Options>
Options adam_options(const Config& config, double decay) {
  const std::vector<double> betas = config.numbers("optimizer.betas");
  return {
      .betas = {betas[0], betas[1]}, .eps = config.number("optimizer.eps"), .weight_decay = decay};
}

std::shared_ptr<const UpdateRule> read_rule(const Config& config, double decay) {
  if (config.is("optimizer.type", "sgd")) {
    return make_update_rule(
        SGDOptions{.momentum = config.number("optimizer.momentum"), .weight_decay = decay});
  }
  if (config.is("optimizer.type", "adam")) {
    return make_update_rule(adam_options<AdamOptions>(config, decay));
  }
  return make_update_rule(adam_options<AdamWOptions>(config, decay));
}

int64_t read_decay_steps(Config& config, const ScheduleOptions& options) {
  const int64_t room = std::max<int64_t>(0, options.steps - options.warmup);
  if (config.is("schedule.decay_steps", "auto")) {
    config.resolve("schedule.decay_steps", std::to_string((room + 9) / 10));
  }
  if (config.integer("schedule.decay_steps") > room) {
    config.reject("schedule.decay_steps",
                  fmt::format("only {} steps follow the warm-up. Use at most so many.", room));
  }
  return config.integer("schedule.decay_steps");
}

}  // namespace

void resolve_momentum(Config& config) {
  if (!config.is("optimizer.type", "muon") || config.is_set("optimizer.momentum")) return;
  config.resolve("optimizer.momentum", fmt::format("{}", MuonOptions().momentum));
}

Optimizer make_optimizer(const Config& config, const ModuleBase& model) {
  const double lr = config.number("optimizer.lr");
  Optimizer optimizer(read_rule(config, config.number("optimizer.weight_decay")), lr);
  std::vector<Tensor> spared = model.parameters();
  std::erase_if(spared, [](const Tensor& parameter) { return parameter.dim() >= 2; });
  if (!spared.empty()) optimizer.add_param_group({spared, read_rule(config, 0), lr});
  if (config.is("optimizer.type", "muon")) {
    const MuonOptions muon{.momentum = config.number("optimizer.momentum"),
                           .weight_decay = config.number("optimizer.weight_decay")};
    optimizer.add_param_group({hidden_matrices(model), make_update_rule(muon), lr});
  }
  return optimizer;
}

Schedule read_schedule(Config& config) {
  ScheduleOptions options{.steps = config.integer("steps"),
                          .warmup = config.integer("schedule.warmup")};
  if (config.is("schedule.type", "constant")) return constant_schedule(options);

  const double lr = config.number("optimizer.lr");
  const double min_lr = config.number("schedule.min_lr");
  if (min_lr > lr) {
    config.reject("schedule.min_lr", fmt::format("cannot exceed the peak rate: {}. Lower it.",
                                                 config.describe("optimizer.lr")));
  }
  options.min_factor = lr > 0 ? min_lr / lr : 0;
  if (config.is("schedule.type", "linear")) return linear_schedule(options);
  if (config.is("schedule.type", "cosine")) return cosine_schedule(options);
  return wsd_schedule(options, read_decay_steps(config, options));
}

std::string describe_idle_keys(const Config& config) {
  std::string lines;
  const auto note = [&](const char* key, const char* because, bool is_idle) {
    if (!is_idle || config.is_default(key)) return;
    lines += fmt::format("note: {} has no effect, since {}\n", key, config.describe(because));
  };
  const bool is_sgd = config.is("optimizer.type", "sgd");
  note("optimizer.betas", "optimizer.type", is_sgd);
  note("optimizer.eps", "optimizer.type", is_sgd);
  note("optimizer.momentum", "optimizer.type", !is_sgd && !config.is("optimizer.type", "muon"));
  note("schedule.min_lr", "schedule.type", config.is("schedule.type", "constant"));
  note("schedule.decay_steps", "schedule.type", !config.is("schedule.type", "wsd"));
  return lines;
}

}  // namespace lockstep::apps
