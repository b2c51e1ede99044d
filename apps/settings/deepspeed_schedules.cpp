#include "apps/settings/deepspeed_schedules.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "apps/settings/settings.hpp"
#include "runtime/fail.hpp"
#include "runtime/portable_math.hpp"

namespace lockstep::apps {
namespace {

const ValueType count_or_auto = ValueType::one_of({"auto"}) | ValueType::integer(0);

const RegisterKeys deepspeed_schedules_keys{
    {"schedule.warmup_type", KeyKind::recipe, ValueType::one_of({"log", "linear"}), "log",
     "The shape of the warm-up in the three warmup_ schedules."},
    {"schedule.total_steps", KeyKind::recipe, count_or_auto, "auto",
     "Where warmup_decay_lr and warmup_cosine_lr end; auto is the run's steps."},
    {"schedule.warmup_min_ratio", KeyKind::recipe, ValueType::number(0), "0",
     "The share of the peak rate from which warmup_cosine_lr rises."},
    {"schedule.cos_min_ratio", KeyKind::recipe, ValueType::number(0), "1e-4",
     "The share of the peak rate at which warmup_cosine_lr ends."},
    {"schedule.cycle.steps_up", KeyKind::recipe, ValueType::integer(1), "2000",
     "Updates over which one_cycle rises from min_lr to the peak."},
    {"schedule.cycle.steps_down", KeyKind::recipe, count_or_auto, "auto",
     "Updates over which it falls back; auto is as many."},
    {"schedule.cycle.stairs_up", KeyKind::recipe, ValueType::integer(0), "0",
     "The stairs in which it rises; 0 for a slope."},
    {"schedule.cycle.stairs_down", KeyKind::recipe, count_or_auto, "auto",
     "The stairs in which it falls; auto is as many."},
    {"schedule.cycle.decay_steps", KeyKind::recipe, ValueType::integer(0), "0",
     "The updates in one unit of time t after the cycle; 0 for no decay."},
    {"schedule.cycle.lr_decay", KeyKind::recipe, ValueType::number(0), "0",
     "After the cycle, the rate is min_lr over 1 + t times this."},
    {"schedule.cycle.momentum", KeyKind::recipe,
     ValueType::one_of({"none"}) | ValueType::number(0, 1).list(2), "none",
     "Adam's first beta at the peak rate and at min_lr, between which one_cycle moves it."},
    {"schedule.cycle.momentum_decay", KeyKind::recipe, ValueType::number(0), "0",
     "After the cycle, the first beta is multiplied by 1 + t times this."},
};

double number_or(const Config& config, const char* key, const char* other) {
  return config.number(config.is(key, "auto") ? other : key);
}

/// DeepSpeed sets a rate after each update, and starts counting at -1. So the first two updates
/// both have the lowest rate.
class Warmup {
 public:
  explicit Warmup(const Config& config)
      : length_(std::max(2.0, static_cast<double>(read_warmup(config)))),
        span_(std::max(1.0, total(config) - length_)),
        total_(total(config)),
        is_linear_(config.is("schedule.warmup_type", "linear")) {}

  bool is_rising(int64_t update) const { return position(update) < length_; }
  /// From 0 to 1.
  double height(int64_t update) const {
    if (!is_rising(update)) return 1;
    const double at = std::max(0.0, position(update));
    return is_linear_ ? at / length_ : portable::log(at + 1) / portable::log(length_);
  }
  /// These fall from 1 to 0 after the warm-up.
  double straight(int64_t update) const {
    return std::max(0.0, (total_ - position(update)) / span_);
  }
  double cosine(int64_t update) const {
    const double progress = std::min(1.0, (position(update) - length_ + 1) / span_);
    return (1 + portable::cos(std::numbers::pi * progress)) / 2;
  }

 private:
  static double total(const Config& config) {
    return number_or(config, "schedule.total_steps", "steps");
  }
  static double position(int64_t update) { return static_cast<double>(update - 2); }

  double length_;
  double span_;
  double total_;
  bool is_linear_;
};

class Cycle {
 public:
  explicit Cycle(const Config& config)
      : up_(config.number("schedule.cycle.steps_up")),
        down_(number_or(config, "schedule.cycle.steps_down", "schedule.cycle.steps_up")),
        stairs_up_(config.number("schedule.cycle.stairs_up")),
        stairs_down_(number_or(config, "schedule.cycle.stairs_down", "schedule.cycle.stairs_up")),
        decay_steps_(config.number("schedule.cycle.decay_steps")) {}

  /// From 0 to 1 and back.
  double height(int64_t update) const {
    const auto done = static_cast<double>(update - 1);
    if (done <= up_) return climb(done, up_, stairs_up_);
    return done < up_ + down_ ? climb(up_ + down_ - done, down_, stairs_down_) : 0;
  }
  double time_after(int64_t update) const {
    if (decay_steps_ == 0) return 0;
    return std::max(0.0, static_cast<double>(update - 1) - up_ - down_) / decay_steps_;
  }

 private:
  static double climb(double done, double length, double stairs) {
    return stairs > 0 ? std::floor(done * stairs / length) / stairs : done / length;
  }

  double up_;
  double down_;
  double stairs_up_;
  double stairs_down_;
  double decay_steps_;
};

double between(double low, double high, double share) { return low + (high - low) * share; }

Schedule warmup_cosine(const Config& config) {
  return [warmup = Warmup(config), first = config.number("schedule.warmup_min_ratio"),
          last = config.number("schedule.cos_min_ratio")](int64_t update) {
    if (update == 1) return 0.0;
    return warmup.is_rising(update) ? between(first, 1, warmup.height(update))
                                    : between(last, 1, warmup.cosine(update));
  };
}

}  // namespace

bool has_deepspeed_schedule(const Config& config) {
  return config.text("schedule.type").starts_with("warmup_") ||
         config.is("schedule.type", "one_cycle");
}

Schedule read_deepspeed_schedule(const Config& config) {
  if (config.is("schedule.type", "warmup_cosine_lr")) return warmup_cosine(config);
  const double lr = config.number("optimizer.lr");
  const double min_lr = config.number("schedule.min_lr");
  if (lr == 0 && min_lr > 0)
    config.reject("schedule.min_lr", "the peak rate is 0. Raise optimizer.lr.");
  const double low = lr > 0 ? min_lr / lr : 0;
  if (config.is("schedule.type", "one_cycle")) {
    return [=, cycle = Cycle(config),
            decay = config.number("schedule.cycle.lr_decay")](int64_t update) {
      return between(low, 1, cycle.height(update)) / (1 + decay * cycle.time_after(update));
    };
  }
  return [=, warmup = Warmup(config),
          decays = config.is("schedule.type", "warmup_decay_lr")](int64_t update) {
    const bool is_falling = decays && !warmup.is_rising(update);
    return between(low, 1, is_falling ? warmup.straight(update) : warmup.height(update));
  };
}

std::function<double(int64_t)> read_momentum_cycle(const Config& config) {
  constexpr const char* kKey = "schedule.cycle.momentum";
  if (!config.is("schedule.type", "one_cycle") || config.is(kKey, "none")) return {};
  const std::vector<double> ends = config.numbers(kKey);
  if (ends.size() != 2) config.reject(kKey, "must be none or two numbers, such as [0.8, 0.9].");
  const auto momentum = [=, cycle = Cycle(config),
                         decay = config.number("schedule.cycle.momentum_decay")](int64_t update) {
    if (update == 1) return ends[0];
    return between(ends[1], ends[0], cycle.height(update)) * (1 + decay * cycle.time_after(update));
  };
  if (momentum(config.integer("steps")) >= 1) {
    config.reject("schedule.cycle.momentum_decay",
                  "that takes Adam's first beta to 1 within the run. Lower it.");
  }
  return momentum;
}

}  // namespace lockstep::apps
