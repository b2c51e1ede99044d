#include <filesystem>

#include "apps/settings/settings.hpp"
#include "lockstep/apps/trainer.hpp"
#include "lockstep/runtime/device_info.hpp"
#include "lockstep/zero/environment.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

constexpr int64_t kMaxThreads = 1024;
constexpr int64_t kMaxCount = 1'000'000;
constexpr int64_t kMaxTimeout = 10'000'000;

const ValueType offload_places = ValueType::one_of({"none", "cpu", "disk"});

const RegisterKeys layout_keys{
    {"device", KeyKind::layout, ValueType::one_of({"auto", "cpu", "cuda"}), "auto",
     "Where to compute; auto takes a GPU if one is usable. It is the one layout key that can "
     "change the result."},
    {"threads", KeyKind::layout, ValueType::one_of({"auto"}) | ValueType::integer(1, kMaxThreads),
     "auto", "CPU threads for each rank; auto shares the host's cores among its ranks."},
    {"timeout", KeyKind::layout, ValueType::integer(1, kMaxTimeout), "600",
     "Seconds that a rank waits for another before the job ends."},
    {"restarts", KeyKind::layout, ValueType::integer(0, kMaxCount), "0",
     "How often a job whose rank has died, stalled or failed starts again by itself, from its "
     "newest checkpoint."},
    {"recompute", KeyKind::layout,
     ValueType::one_of({"none", "blocks"}) | ValueType::integer(0) |
         ValueType::text("a module name").list(),
     "none",
     "What backward computes again instead of keeping: all blocks, that many of the first, or the "
     "modules named, where * stands for any text."},
    {"zero.stage", KeyKind::layout, ValueType::integer(0, 3), "0",
     "1 and 2 shard gradients and optimizer state over the ranks; 3 shards the parameters too."},
    {"zero.shard_group", KeyKind::layout,
     ValueType::one_of({"all", "host"}) | ValueType::integer(1, kMaxCount), "all",
     "At stage 3, the ranks that share one copy of the weights, and gather only from each other."},
    {"zero.presum_ranks", KeyKind::layout,
     ValueType::one_of({"auto"}) | ValueType::integer(1, kMaxCount), "auto",
     "The most ranks that share a presum group; auto is those of a host, if there are several "
     "hosts or ranks would be idle."},
    {"zero.static_graph", KeyKind::layout, ValueType::one_of({"auto"}) | ValueType::boolean(),
     "auto",
     "Whether all steps use the same parameters in the same order, so that ranks meet only once a "
     "round; auto is true for Lockstep's own models."},
    {"zero.offload_optimizer", KeyKind::layout, offload_places, "none",
     "Where optimizer state waits between updates."},
    {"zero.offload_params", KeyKind::layout, offload_places, "none",
     "Where parameters wait until an op needs them. It needs stage 3."},
    {"zero.offload_gradients", KeyKind::layout, offload_places, "none",
     "Where the sums of gradients wait."},
    {"zero.offload_activations", KeyKind::layout, offload_places, "none",
     "Where the inputs of recomputed modules wait for backward."},
    {"zero.offload_dir", KeyKind::layout, ValueType::path(), "",
     "The folder for what is offloaded to disk; by default the working directory."},
};

Recompute read_recompute(const Config& config) {
  if (config.is("recompute", "none")) return {};
  if (config.is("recompute", "blocks")) return {.blocks = Recompute::kAllBlocks};
  if (!config.is_number("recompute")) return {.modules = config.items("recompute")};
  const int64_t blocks = config.integer("recompute");
  if (blocks < 0) config.reject("recompute", "a count cannot be negative. For all, write blocks.");
  return {.blocks = blocks};
}

Device read_device(Config& config) {
  if (config.is("device", "cpu")) return Device::cpu;
  const std::string problem = device_info(Device::cuda).problem;
  if (!problem.empty() && config.is("device", "cuda")) {
    config.reject("device", fmt::format("cuda cannot be used: {}. Set it to cpu.", problem));
  }
  const Device device = problem.empty() ? Device::cuda : Device::cpu;
  config.resolve("device", to_string(device));
  return device;
}

Offload read_offload(const Config& config, const std::string& key) {
  if (config.is(key, "none")) return Offload::none;
  return config.is(key, "cpu") ? Offload::cpu : Offload::disk;
}

int count_or_zero(const Config& config, const std::string& key) {
  return config.is_number(key) ? static_cast<int>(config.integer(key)) : 0;
}

std::string read_offload_dir(const Config& config) {
  if (!config.is_set("zero.offload_dir")) return "";
  std::error_code error;
  if (!std::filesystem::is_directory(config.text("zero.offload_dir"), error)) {
    config.reject("zero.offload_dir", "there is no such folder. Create it, or name another.");
  }
  return config.text("zero.offload_dir");
}

}  // namespace

JobOptions job_options(const Config& config, int ranks) {
  return {.ranks = ranks,
          .timeout_seconds = config.number("timeout"),
          .restarts = static_cast<int>(config.integer("restarts"))};
}

namespace apps {

const char* spell(Offload place) {
  return place == Offload::none ? "none" : place == Offload::cpu ? "cpu" : "disk";
}

Layout read_layout(Config& config) {
  const bool budget_sets_stage =
      !config.is("memory_budget", "none") && !config.is_set("zero.stage");
  if (!config.is("zero.offload_params", "none") && config.integer("zero.stage") < 3 &&
      !budget_sets_stage) {
    config.reject(
        "zero.offload_params",
        fmt::format("that needs stage 3, and {}. Set zero.stage to 3, or this key to none.",
                    config.describe("zero.stage")));
  }
  return {.stage = static_cast<int>(config.integer("zero.stage")),
          .offload_optimizer = read_offload(config, "zero.offload_optimizer"),
          .offload_params = read_offload(config, "zero.offload_params"),
          .offload_gradients = read_offload(config, "zero.offload_gradients"),
          .offload_dir = read_offload_dir(config),
          .recompute = read_recompute(config),
          .device = read_device(config),
          .shard_group = config.is("zero.shard_group", "host")
                             ? Layout::kHost
                             : count_or_zero(config, "zero.shard_group"),
          .presum_ranks = count_or_zero(config, "zero.presum_ranks"),
          .offload_activations = read_offload(config, "zero.offload_activations")};
}

bool read_static_graph(const Config& config, bool of_task) {
  return config.is("zero.static_graph", "auto") ? of_task : config.boolean("zero.static_graph");
}

Layout read_planned_layout(Config& config) {
  const bool names_gpu = config.is("device", "cuda");
  if (names_gpu) config.resolve("device", "cpu");
  Layout layout = read_layout(config);
  if (names_gpu) config.resolve("device", to_string(layout.device = Device::cuda));
  return layout;
}

std::string explain_device(const Config& config) {
  const std::string warning = environment_of(Device::cpu).instruction_set != "scalar"
                                  ? ""
                                  : "note: without AVX2 or NEON, fused multiply-adds are emulated. "
                                    "The bits are the same, but it is very slow.\n";
  if (!config.is("device", "auto")) return config.is("device", "cpu") ? warning : "";
  const DeviceInfo gpu = device_info(Device::cuda);
  return gpu.problem.empty() ? fmt::format("device: cuda, {}\n", gpu.name)
                             : fmt::format("device: cpu, since {}\n{}", gpu.problem, warning);
}

void check_recompute(const Config& config, const Layout& layout, ModuleBase& model) {
  try {
    apply_recompute(model, layout.recompute);
  } catch (const InputError& error) {
    config.reject("recompute", fmt::format("must be none, blocks, a number of blocks or names of "
                                           "the model's modules: {}",
                                           error.what()));
  }
}

}  // namespace apps
}  // namespace lockstep
