// The `schedule` section.
#include <algorithm>
#include <cmath>

#include "apps/settings/deepspeed_schedules.hpp"
#include "apps/settings/settings.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

const RegisterKeys schedule_keys{
    {.name = "schedule.type",
     .type = ValueType::one_of({"constant", "linear", "cosine", "wsd", "warmup_lr",
                                "warmup_decay_lr", "warmup_cosine_lr", "one_cycle"}),
     .default_value = "constant",
     .help = "How the rate falls after the warm-up; wsd holds it, and falls linearly at the end. "
             "The last four are [DeepSpeed's](migrating.md#schedules).",
     .stands_for_section = true},
    {"schedule.min_lr", KeyKind::recipe, ValueType::number(0), "0",
     "The rate of the last step; in DeepSpeed's schedules also of the first."},
    {"schedule.decay_steps", KeyKind::recipe, ValueType::one_of({"auto"}) | ValueType::integer(0),
     "auto", "The steps over which wsd falls; auto is a tenth of those after the warm-up."},
    {.name = "schedule.warmup",
     .type = ValueType::integer(0),
     .default_value = "0",
     .help = "Steps over which the rate rises to its peak.",
     .replaces = {"schedule.warmup_ratio"}},
    {.name = "schedule.warmup_ratio",
     .type = ValueType::number(0, 1),
     .default_value = "0",
     .help = "The warm-up as a share of all steps, rounded up.",
     .replaces = {"schedule.warmup"}},
    {"schedule.convention", KeyKind::recipe, ValueType::one_of({"lockstep", "transformers"}),
     "lockstep",
     "With transformers each step has the rate that its Trainer gives, which is [one step "
     "behind](training.md#the-schedule)."},
};

int64_t read_decay_steps(Config& config, const ScheduleOptions& options) {
  const int64_t room = std::max<int64_t>(0, options.steps - options.warmup);
  if (config.is("schedule.decay_steps", "auto")) {
    config.resolve("schedule.decay_steps", std::to_string((room + 9) / 10));
  }
  if (config.integer("schedule.decay_steps") > room) {
    config.reject("schedule.decay_steps",
                  fmt::format("only {} steps follow the warm-up. Use at most that many.", room));
  }
  return config.integer("schedule.decay_steps");
}

/// Theirs rises from the lowest rate, and falls along a cosine.
Schedule wsd_of_transformers(const ScheduleOptions& options, int64_t decay_steps) {
  const Schedule rise = constant_schedule(options);
  const Schedule fall =
      cosine_schedule({.steps = options.steps, .warmup = options.steps - decay_steps});
  return [=](int64_t step) {
    const double share =
        step < options.steps - decay_steps || decay_steps == 0 ? rise(step) : fall(step);
    return options.min_factor + (1 - options.min_factor) * share;
  };
}

Schedule read_curve(Config& config) {
  ScheduleOptions options{.steps = config.integer("steps"), .warmup = read_warmup(config)};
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
  const auto wsd =
      config.is("schedule.convention", "transformers") ? wsd_of_transformers : wsd_schedule;
  return wsd(options, read_decay_steps(config, options));
}

}  // namespace

int64_t read_warmup(const Config& config) {
  const double ratio = config.number("schedule.warmup_ratio");
  if (ratio == 0) return config.integer("schedule.warmup");
  if (config.integer("schedule.warmup") > 0) {
    config.reject("schedule.warmup_ratio",
                  config.describe("schedule.warmup") + ". Give only one of the two.");
  }
  return static_cast<int64_t>(
      std::ceil(config.number("steps") * ratio));  // as transformers rounds it
}

Schedule read_schedule(Config& config) {
  if (has_deepspeed_schedule(config)) return read_deepspeed_schedule(config);
  Schedule curve = read_curve(config);
  if (!config.is("schedule.convention", "transformers")) return curve;
  return [curve](int64_t step) { return curve(step - 1); };
}

std::string warn_of_schedule(const Config& config, const Schedule& schedule) {
  constexpr int64_t kFewSteps = 10;
  const int64_t steps = config.integer("steps");
  if (has_deepspeed_schedule(config)) return "";
  if (read_warmup(config) > steps) {
    return fmt::format(
        "warning: the run ends within its warm-up of {} steps, so it never has the peak rate\n",
        read_warmup(config));
  }
  if (steps > kFewSteps || schedule(steps) > 0) return "";
  return fmt::format(
      "warning: step {0} of {0} has the rate 0, so it changes no weight. {1}\n", steps,
      config.is("schedule.convention", "transformers") ? "Leave out the warm-up."
                                                       : "Set schedule.convention=transformers.");
}

}  // namespace lockstep::apps
