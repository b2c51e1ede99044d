// The `scheduler` block. The formulas are in apps/settings/deepspeed_schedules.cpp.
#include "apps/deepspeed/translation.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps::deepspeed {
namespace {

class Scheduler {
 public:
  Scheduler(Translation& file, Field params) : file_(file), params_(std::move(params)) {}

  void read_warmup_lr() {
    read_ramp();
    read_rates("warmup_min_lr", "warmup_max_lr", "");
  }

  void read_warmup_decay_lr() {
    read_ramp();
    read_rates("warmup_min_lr", "warmup_max_lr", "0.001");
    read_total();
  }

  void read_warmup_cosine_lr() {
    read_ramp();
    copy("warmup_min_ratio", "schedule.warmup_min_ratio");
    copy("cos_min_ratio", "schedule.cos_min_ratio");
    read_total();
  }

  void read_one_cycle() {
    require("cycle_min_lr", "schedule.min_lr");
    require("cycle_max_lr", "optimizer.lr");
    read_rates("cycle_min_lr", "cycle_max_lr", "");
    copy("cycle_first_step_size", "schedule.cycle.steps_up");
    copy("cycle_second_step_size", "schedule.cycle.steps_down");
    copy("cycle_first_stair_count", "schedule.cycle.stairs_up");
    copy("cycle_second_stair_count", "schedule.cycle.stairs_down");
    copy("decay_step_size", "schedule.cycle.decay_steps");
    copy("decay_lr_rate", "schedule.cycle.lr_decay");
    read_momentum();
  }

 private:
  /// A value may come as a list with an item for each parameter group, of which there is one.
  Field find(const char* name) {
    Field field = file_.find(params_, name);
    if (!field.is_present() || field.node->kind != YamlNode::Kind::list) return field;
    if (field.node->children.size() != 1) {
      field.reject("all parameters share one schedule here. Give one number.");
    }
    field.node = field.node->children[0].get();
    return field;
  }

  void copy(const char* name, const char* key, const char* preset = "") {
    file_.copy_number(find(name), key, preset);
  }

  void require(const char* name, const char* key) {
    const Field field = find(name);
    if (field.is_present() || file_.is_overridden(key)) return;
    field.reject(fmt::format("this scheduler needs it. Add it, or set {}.", key));
  }

  void read_ramp() {
    copy("warmup_num_steps", "schedule.warmup", "1000");
    const Field type = find("warmup_type");
    if (!type.has_value()) return;
    if (type.text() == "log" || type.text() == "linear") {
      file_.set(type, "schedule.warmup_type", type.text());
    } else {
      file_.notice(type, "is ignored, as in DeepSpeed, since it is neither log nor linear");
    }
  }

  void read_rates(const char* lowest, const char* peak, const char* preset) {
    copy(lowest, "schedule.min_lr");
    copy(peak, "optimizer.lr", preset);
    const Config& config = file_.config();
    if (config.number("schedule.min_lr") <= config.number("optimizer.lr")) return;
    file_.notice(find(lowest), "is above the peak rate, so the schedule is upside down: " +
                                   config.describe("optimizer.lr"));
  }

  void read_total() {
    copy("total_num_steps", "schedule.total_steps");
    const Config& config = file_.config();
    if (!config.is_number("schedule.total_steps")) return;
    if (!config.is("epochs", "none") ||
        config.integer("schedule.total_steps") == config.integer("steps"))
      return;
    file_.notice(find("total_num_steps"),
                 "shapes the schedule, but does not end the run: " + config.describe("steps"));
  }

  void read_momentum() {
    const Field cycles = find("cycle_momentum");
    const std::string& type = file_.config().text("optimizer.type");
    const bool lacks_betas =
        type == "sgd" || type == "rmsprop" || type == "adagrad" || type == "adafactor";
    if (cycles.is_false() || lacks_betas) {
      if (!cycles.is_false()) {
        file_.notice(cycles, "is off for an optimizer without betas, as in DeepSpeed");
      }
      file_.skip(params_, {"cycle_min_mom", "cycle_max_mom", "decay_mom_rate"});
      return;
    }
    const auto number = [&](const char* name, double preset) {
      return find(name).has_value() ? find(name).number() : preset;
    };
    file_.set(cycles, "schedule.cycle.momentum",
              fmt::format("[{}, {}]", number("cycle_min_mom", 0.8), number("cycle_max_mom", 0.9)));
    copy("decay_mom_rate", "schedule.cycle.momentum_decay");
    // DeepSpeed's cycle replaces both betas, the second by a constant.
    if (file_.is_overridden("optimizer.betas")) {
      file_.notice(cycles, "leaves the second beta alone, since " +
                               file_.config().describe("optimizer.betas"));
      return;
    }
    file_.set(cycles, "optimizer.betas",
              fmt::format("[{}, 0.99]", file_.config().numbers("optimizer.betas")[0]));
  }

  Translation& file_;
  const Field params_;
};

struct Type {
  const char* name;
  const char* native_name;
  void (Scheduler::*read)();
};

constexpr Type kTypes[] = {
    {"WarmupLR", "warmup_lr", &Scheduler::read_warmup_lr},
    {"WarmupDecayLR", "warmup_decay_lr", &Scheduler::read_warmup_decay_lr},
    {"WarmupCosineLR", "warmup_cosine_lr", &Scheduler::read_warmup_cosine_lr},
    {"OneCycle", "one_cycle", &Scheduler::read_one_cycle},
};

}  // namespace

void read_scheduler(Translation& file) {
  const Field block = file.find("scheduler");
  const Field type = file.find(block, "type");
  const Field params = file.find(block, "params");
  if (!type.has_value()) {
    if (block.is_block()) file.notice(block, "is ignored, as in DeepSpeed, since it names no type");
    return;
  }
  for (const auto& [name, native_name, read] : kTypes) {
    if (type.text() != name) continue;
    if (file.is_overridden("schedule.type") && !file.config().is("schedule.type", native_name))
      break;
    file.set(type, "schedule.type", native_name);
    (Scheduler(file, params).*read)();
    if (const Field last = file.find(params, "last_batch_iteration");
        last.has_value() && last.number() != -1) {
      last.reject_feature("a schedule that starts part way",
                          "Remove it: --resume continues a schedule.");
    }
    file.refuse_unknown_keys(params);
    file.ignore_unknown_keys(block);
    return;
  }
  if (!file.is_overridden("schedule.type")) {
    type.reject_feature(
        "another scheduler than WarmupLR, WarmupDecayLR, WarmupCosineLR and OneCycle",
        "Use one of those, or set Lockstep's schedule.type to replace the block.");
  }
  file.leave(block, "schedule.type");
}

}  // namespace lockstep::apps::deepspeed
