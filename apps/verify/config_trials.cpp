// Each trial of a config is a real run, in a run folder.
#include <algorithm>

#include "apps/config/words.hpp"
#include "apps/config/yaml.hpp"
#include "apps/settings/settings.hpp"
#include "apps/train/run_file.hpp"
#include "apps/verify/trials.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace apps {
namespace {

std::string spell_recompute(const Recompute& recompute) {
  if (recompute.modules.empty()) {
    return recompute.blocks == Recompute::kAllBlocks ? "blocks" : std::to_string(recompute.blocks);
  }
  std::vector<std::string> names(recompute.modules.size());
  std::ranges::transform(recompute.modules, names.begin(), yaml_scalar);
  return "[" + join(names) + "]";
}

std::vector<std::string> overrides_for(const Leg& leg, bool saves) {
  return {fmt::format("threads={}", leg.threads),
          fmt::format("zero.stage={}", leg.layout.stage),
          fmt::format("zero.offload_optimizer={}", spell(leg.layout.offload_optimizer)),
          fmt::format("zero.offload_params={}", spell(leg.layout.offload_params)),
          fmt::format("zero.offload_gradients={}", spell(leg.layout.offload_gradients)),
          fmt::format("zero.offload_activations={}", spell(leg.layout.offload_activations)),
          "recompute=" + spell_recompute(leg.layout.recompute),
          "memory_budget=none",
          "zero.shard_group=all",
          "restarts=0",
          saves ? "checkpoint.every=0" : "checkpoint.every=none"};
}

std::string note_on_batches(const Config& config) {
  if (config.integer("batch.global") / config.integer("batch.micro") >
      config.integer("batch.presum")) {
    return "";
  }
  return "note: one rank does all of a step's work here. Lower batch.micro to check the sum over "
         "ranks too.\n";
}

}  // namespace

TrainRunner train_on_threads(const TaskFactory& make_task) {
  return [=](const TrainCall& call) {
    const Config config(call.config_file, call.overrides);
    run_ranks_as_threads(job_options(config, call.ranks),
                         [&] { run_training(config, make_task, call.options); });
  };
}

Verification verify_config(TrainCall as_configured, const TrainRunner& runner,
                           VerifyOptions options) {
  const TrialFolder first;
  as_configured.options = {.out = first.path() + "/run", .stop_after = options.steps};
  for (const char* setting : {"log.gradient_hashes=true", "checkpoint.every=none",
                              "checkpoint.best=false", "eval.every=0", "eval.first=false"}) {
    as_configured.overrides.emplace_back(setting);
  }
  runner(as_configured);
  Curve reference = read_run(as_configured.options.out);
  reference.name = "as configured";

  // The others start from its resolved config, whose batch sizes no longer follow the ranks.
  const Config resolved = read_run_config(reference.folder);
  options.steps = std::min(options.steps, resolved.integer("steps"));
  Verification verification{.notes = note_on_batches(resolved)};
  add_result(verification, reference, reference);
  const auto run = [&](const TrialPlan& plan, const std::string& folder) {
    for (const Leg& leg : plan.legs) {
      TrainCall call{reference.folder + "/config.yaml",
                     overrides_for(leg, &leg != &plan.legs.back()),
                     leg.ranks,
                     {.out = folder + "/run",
                      .resume = &leg != &plan.legs.front(),
                      .stop_after = leg.last_step}};
      if (!resolved.is_set("zero.offload_dir"))
        call.overrides.push_back("zero.offload_dir=" + folder);
      runner(call);
    }
    return read_run(folder + "/run");
  };
  run_trials(verification, reference, trial_matrix(options), run);
  return verification;
}

}  // namespace apps

Verification verify(const std::string& config_file, const std::vector<std::string>& overrides,
                    const TaskFactory& make_task, const VerifyOptions& options) {
  return apps::verify_config({config_file, overrides}, apps::train_on_threads(make_task), options);
}

}  // namespace lockstep
