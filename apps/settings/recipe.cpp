#include "apps/config/numbers.hpp"
#include "apps/settings/deepspeed_schedules.hpp"
#include "apps/settings/settings.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

// Together they keep a sample's number within 64 bits.
constexpr int64_t kMaxSteps = 1'000'000'000;
constexpr int64_t kMaxBatch = 1'000'000'000;

const RegisterKeys recipe_keys{
    {"seed", KeyKind::recipe, ValueType::integer(0), "0",
     "Fixes the initial weights, the order of the data and dropout."},
    {.name = "steps",
     .type = ValueType::integer(1, kMaxSteps),
     .default_value = "1000",
     .help = "Updates in the run.",
     .replaces = {"epochs"}},
    {.name = "epochs",
     .type = ValueType::one_of({"none"}) | ValueType::number(0, 1e9),
     .default_value = "none",
     .help = "Passes over the data, in place of steps. A fraction is rounded up to a whole step.",
     .replaces = {"steps"}},
    {"batch.global", KeyKind::recipe, ValueType::integer(1, kMaxBatch), "12",
     "Samples in a step, over all ranks."},
    {"batch.micro", KeyKind::recipe, ValueType::one_of({"auto"}) | ValueType::integer(1), "auto",
     "Samples in a forward pass. It divides the global batch; auto is all of it."},
    {"batch.presum", KeyKind::recipe, ValueType::integer(1, kMaxBatch), "1",
     "Consecutive micro-batches whose gradients a rank sums before it sends them."},
    {"optimizer.clip", KeyKind::recipe, ValueType::number(0), "0",
     "The largest gradient norm; 0 turns clipping off."},
    {"optimizer.state", KeyKind::recipe, ValueType::one_of({"fp32", "bf16", "int8"}), "fp32",
     "The type in which the optimizer's state is kept between updates."},
    {"precision", KeyKind::recipe, ValueType::one_of({"fp32", "bf16", "fp16"}), "fp32",
     "The type of the weights that ops read. Master weights and gradient sums are always fp32."},
    {"reduce_dtype", KeyKind::recipe, ValueType::one_of({"fp32", "bf16", "fp16"}), "fp32",
     "The type of gradients on their way to be summed, on one rank too."},
    {"loss_scale.initial", KeyKind::recipe, ValueType::number(0, 1e30), "65536",
     "What fp16 multiplies the loss by at first. A step that overflows is skipped, and halves it."},
    {"loss_scale.growth_interval", KeyKind::recipe, ValueType::integer(0), "1000",
     "Clean steps in a row that double the scale; 0 keeps it fixed."},
    {"loss_scale.minimum", KeyKind::recipe, ValueType::number(0), "1", "The smallest scale."},
    {"loss_scale.hysteresis", KeyKind::recipe, ValueType::integer(1), "1",
     "Halving starts with this overflow, counted since the scale last grew."},
    {"loss_scale.consecutive_hysteresis", KeyKind::recipe, ValueType::boolean(), "false",
     "Counts those overflows since the last clean step instead."},
};

DType read_dtype(const Config& config, const std::string& key) {
  for (const DType dtype : {DType::bfloat16, DType::float16}) {
    if (config.is(key, to_string(dtype))) return dtype;
  }
  return DType::float32;
}

StateType read_state_type(const Config& config) {
  if (config.is("optimizer.state", "fp32")) return StateType::fp32;
  return config.is("optimizer.state", "bf16") ? StateType::bf16 : StateType::int8;
}

std::optional<LossScale> read_loss_scale(const Config& config) {
  if (!config.is("precision", "fp16")) return {};
  const LossScale scale{
      .initial = config.number("loss_scale.initial"),
      .growth_interval = config.integer("loss_scale.growth_interval"),
      .minimum = config.number("loss_scale.minimum"),
      .hysteresis = config.integer("loss_scale.hysteresis"),
      .consecutive_hysteresis = config.boolean("loss_scale.consecutive_hysteresis")};
  if (scale.minimum == 0 || scale.minimum > scale.initial) {
    config.reject("loss_scale.minimum",
                  fmt::format("must be above 0 and at most the first scale: {}. Change either.",
                              config.describe("loss_scale.initial")));
  }
  return scale;
}

int64_t largest_divisor(int64_t number, int64_t at_most) {
  int64_t divisor = std::min(number, at_most);
  while (number % divisor != 0) --divisor;
  return divisor;
}

}  // namespace

void resolve_steps(Config& config, int64_t epoch_steps) {
  if (config.is("epochs", "none")) return;
  if (epoch_steps == 0) config.reject("epochs", "this program's task has no epochs. Give steps.");
  const double steps = rounded_up(config.number("epochs") * static_cast<double>(epoch_steps));
  if (steps < 1 || steps > kMaxSteps) {
    config.reject("epochs", fmt::format("that makes {} steps, and a run has from 1 to {}.", steps,
                                        kMaxSteps));
  }
  const std::string text = std::to_string(static_cast<int64_t>(steps));
  if (!config.is_set("steps")) return config.resolve("steps", text);
  if (config.is("steps", text)) return;
  config.reject("epochs", fmt::format("that makes {} steps, and {}. Give only one of the two, in "
                                      "the file or on the command line.",
                                      text, config.describe("steps")));
}

Recipe read_recipe(Config& config) {
  if (!config.is("deepspeed", "none")) fail("call apply_deepspeed() before the recipe is read");
  if (config.is("batch.micro", "auto")) config.resolve("batch.micro", config.text("batch.global"));
  resolve_optimizer_defaults(config);
  Recipe recipe{.global_batch = config.integer("batch.global"),
                .micro_batch = config.integer("batch.micro"),
                .presum = config.integer("batch.presum"),
                .clip = config.number("optimizer.clip"),
                .schedule = read_schedule(config),
                .precision = read_dtype(config, "precision"),
                .reduce_dtype = read_dtype(config, "reduce_dtype"),
                .loss_scale = read_loss_scale(config),
                .schedule_counts_skipped = !has_deepspeed_schedule(config),
                .optimizer_state = read_state_type(config)};
  if (recipe.global_batch % recipe.micro_batch != 0) {
    config.reject("batch.micro",
                  fmt::format("must divide the global batch: {}. Use a divisor, such as {}.",
                              config.describe("batch.global"),
                              largest_divisor(recipe.global_batch, recipe.micro_batch)));
  }
  return recipe;
}

}  // namespace lockstep::apps
