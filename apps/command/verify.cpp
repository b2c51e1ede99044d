#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "apps/command/command.hpp"
#include "apps/verify/replay.hpp"
#include "runtime/fail.hpp"
#include "runtime/messages.hpp"

namespace lockstep::command {
namespace {

using Use = Option::Use;

constexpr int64_t kMaxVerifiedRanks = 1024;
constexpr int kDiffers = 1;
constexpr int kFailed = 3;

apps::TrainRunner choose_runner(const Arguments& arguments) {
  if (arguments.has("--in-process")) return apps::train_on_threads(arguments.make_task);
  return [runs = 0](const apps::TrainCall& call) mutable {
    print_message("run {}: {} rank{} to step {}\n", ++runs, call.ranks, call.ranks == 1 ? "" : "s",
                  call.options.stop_after);
    apps::train_in_processes(call);
  };
}

int handle_replay(const Arguments& arguments, int ranks) {
  if (arguments.has("--no-recompute")) {
    fail<InputError>(
        "--no-recompute is for a config. To replay a run without, add recompute=none.");
  }
  apps::ReplayOptions options{.steps = arguments.integer("--steps"),
                              .ranks = ranks,
                              .overrides = arguments.values.at("OVERRIDES")};
  if (arguments.has("--from")) options.from = arguments.integer("--from");
  catch_stop_signals();
  const apps::Replay replay =
      apps::replay_run(arguments.text("CONFIG"), options, choose_runner(arguments));
  print_result(replay.report);
  return replay.is_identical ? 0 : kDiffers;
}

int handle_verify(const Arguments& arguments) {
  const int ranks = std::max(static_cast<int>(arguments.integer("--ranks")), 1);
  if (std::error_code error; std::filesystem::is_directory(arguments.text("CONFIG"), error)) {
    return handle_replay(arguments, ranks);
  }
  if (arguments.has("--from")) {
    fail<InputError>(
        "--from replays a run, but {} is no folder. Give a run folder, or drop --from.",
        arguments.text("CONFIG"));
  }
  VerifyOptions options{.steps = arguments.integer("--steps"), .ranks = std::max(ranks, 2)};
  if (arguments.has("--no-recompute")) options.recompute = {};
  catch_stop_signals();  // so that the trials' folders are removed
  const Verification verification =
      apps::verify_config({arguments.text("CONFIG"), arguments.values.at("OVERRIDES"), ranks},
                          choose_runner(arguments), options);
  print_message("{}", verification.notes);
  print_result(verification.table());
  if (verification.passed()) return 0;
  const auto differs = [](const TrialResult& trial) { return trial.difference.has_value(); };
  return std::ranges::any_of(verification.trials, differs) ? kDiffers : kFailed;
}

const RegisterCommand verify_command({
    "verify",
    "Run a few steps under many layouts, or some of a run again, and check that the bits agree",
    {{"CONFIG", Use::required, "A YAML file, or the folder of a run to replay"},
     {"OVERRIDES", Use::repeated, "KEY=VALUE pairs that win over the file, such as batch.micro=4"},
     {"--steps", Use::optional, "Steps in each trial", ValueType::integer(1), "6"},
     {"--from", Use::optional,
      "Replay from this step's checkpoint; 0 for the start (default: the latest with steps after "
      "it)",
      ValueType::integer(0)},
     {"--ranks", Use::optional,
      "Ranks for the config's own layout (default: 1) and for most other trials (at least 2)",
      ValueType::integer(1, kMaxVerifiedRanks)},
     {"--in-process", Use::flag, "Run the ranks as threads, so that several can share one GPU"},
     {"--no-recompute", Use::flag, "For a model that has no blocks to recompute"}},
    handle_verify,
    Serves::any_task,
});

}  // namespace
}  // namespace lockstep::command
