#include <filesystem>

#include "apps/command/config_options.hpp"
#include "apps/train/run_file.hpp"
#include "dist/launch/restarts.hpp"
#include "runtime/fail.hpp"
#include "runtime/messages.hpp"

namespace lockstep::command {
namespace {

using Use = Option::Use;

std::string describe(const TrainSummary& summary) {
  const auto& validation = summary.validation_loss;
  // A resumed run that had ended takes no step.
  std::string speed =
      summary.tokens_per_s > 0 ? fmt::format(", {:.0f} tokens/s", summary.tokens_per_s) : "";
  if (summary.tokens_read_per_s > summary.tokens_per_s * 1.001)
    speed += fmt::format(" of {:.0f} read", summary.tokens_read_per_s);
  return fmt::format("{}: step {}, loss {:.4f}{}{}, weights hash {}\n", summary.folder,
                     summary.steps, summary.final_loss,
                     validation ? fmt::format(", validation loss {:.4f}", *validation) : "", speed,
                     summary.weights_hash);
}

GivenConfig config_to_train(const Arguments& arguments) {
  // A job that starts again by itself keeps its config, even if the user's file has changed.
  if (const auto folder = dist::folder_of_earlier_start(); folder && apps::holds_run(*folder))
    return {Config(*folder + "/config.yaml", {})};
  return read_given_config(arguments, arguments.has("--resume") ? arguments.text("--out") : "");
}

int handle_train(const Arguments& arguments) {
  if (const std::string folder = arguments.text("CONFIG");
      !folder.empty() && apps::holds_run(folder)) {
    fail<InputError>("{0} is a run folder, not a config. To continue it, give --out {0} --resume.",
                     folder);
  }
  if (arguments.has("--resume") && !arguments.has("CONFIG")) {
    if (!arguments.has("--out"))
      fail<InputError>("--resume needs --out, the folder of the run to continue.");
    // A job that starts again by itself follows its folder, which may have moved.
    if (!dist::folder_of_earlier_start() && !apps::holds_run(arguments.text("--out")))
      fail<InputError>("{} holds no run to resume. Check the path, or give a CONFIG to start one.",
                       arguments.text("--out"));
  }
  if (arguments.has("--out") && arguments.text("--out").empty()) {
    fail<InputError>("--out is empty. Name a folder, or leave the option out.");
  }
  const GivenConfig given = config_to_train(arguments);
  const Config& config = given.config;
  const TrainOptions options{.out = arguments.text("--out"),
                             .name = given.name,
                             .resume = arguments.has("--resume"),
                             .accept_changes = arguments.has("--accept-changes"),
                             .stop_after = arguments.integer("--stop-after"),
                             .profile = arguments.has("--profile")};
  const JobOptions job = job_options(config, static_cast<int>(arguments.integer("--ranks")));
  std::error_code is_absent;
  if ((job.ranks > 1 || job.restarts > 0) &&
      std::filesystem::is_other(arguments.text("CONFIG"), is_absent)) {
    fail<InputError>("{} is a pipe or a device, but each rank reads the config. Save it to a file.",
                     arguments.text("CONFIG"));
  }
  return run_job(arguments.argc, arguments.argv, job, [&] {
    if (rank() == 0) print_message("{}", given.note);
    catch_stop_signals();
    const TrainSummary summary = run_training(config, arguments.make_task, options);
    if (rank() != 0) return 0;
    if (summary.best_step > 0 && summary.best_step < summary.steps &&
        config.boolean("checkpoint.best")) {
      print_message("note: step {} has the lowest validation loss, {:.4f}; --step best takes it\n",
                    summary.best_step, summary.best_validation_loss);
    }
    print_result(describe(summary));
    return 0;
  });
}

const RegisterCommand train_command({
    "train",
    "Train a model as a config says",
    with_config_options(
        {{"--ranks", Use::optional, "Start this many ranks on this host",
          ValueType::integer(1, kMaxRanks)},
         {"--out", Use::optional, "The run folder (default: a new one under runs/)"},
         {"--resume", Use::flag, "Continue the run in --out"},
         {"--accept-changes", Use::flag, "Resume although the recipe or the data has changed"},
         {"--profile", Use::flag, "Show where a step's time goes, and write trace.json"},
         {"--stop-after", Use::optional, "Stop once this step is done", ValueType::integer(1)}}),
    handle_train,
    Serves::any_task,
});

}  // namespace
}  // namespace lockstep::command
