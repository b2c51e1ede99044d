#include "apps/verify/replay.hpp"

#include <fmt/ranges.h>

#include <filesystem>

#include "apps/compare/study.hpp"
#include "apps/train/run_file.hpp"
#include "apps/train/run_folder.hpp"
#include "apps/train/saved_steps.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

namespace fs = std::filesystem;

int64_t start_of_replay(const Curve& recorded, std::optional<int64_t> wanted) {
  // The folder's config is the last one, and cannot repeat what an earlier one did.
  const int64_t earliest = last_step_of_earlier_recipe(recorded.folder);
  const int64_t last = recorded.points.back().step;
  std::set<int64_t> starts = steps_saved_in(recorded.folder);
  starts.insert(0);
  std::erase_if(starts, [&](int64_t step) { return step < earliest || step >= last; });
  if (starts.empty()) {
    fail<InputError>(
        "{} changed its recipe after step {}, and has no checkpoint between that and its last "
        "step, {}. "
        "Train with a higher checkpoint.keep to replay such a run.",
        recorded.folder, earliest, last);
  }
  if (wanted && !starts.contains(*wanted)) {
    fail<InputError>("{} cannot be replayed from step {}. Give --from one of {}.", recorded.folder,
                     *wanted, fmt::format("{}", fmt::join(starts, ", ")));
  }
  return wanted.value_or(*starts.rbegin());
}

/// Makes `copy` the run as it stood after `step`. The checkpoint is large, and is only linked.
void copy_run_at(const fs::path& run, int64_t step, const fs::path& copy) {
  try {
    fs::create_directories(copy);
    for (const fs::directory_entry& entry : fs::directory_iterator(run)) {
      const fs::path name = entry.path().filename();
      const bool is_later = name == "summary.json" || (step == 0 && name == "metrics.jsonl");
      if (!entry.is_regular_file() || is_later) continue;
      fs::copy_file(entry, copy / name);
      fs::permissions(copy / name, fs::perms::owner_write, fs::perm_options::add);
    }
    if (step == 0) return;
    const fs::path checkpoint = path_of_step(copy, step);
    fs::create_directories(checkpoint);
    for (const fs::directory_entry& entry : fs::directory_iterator(path_of_step(run, step))) {
      fs::create_symlink(fs::absolute(entry), checkpoint / entry.path().filename());
    }
  } catch (const fs::filesystem_error& error) {
    fail("cannot copy {} for the replay: {}. Check that it is readable, and that TMPDIR has room.",
         error.path1().string(), error.code().message());
  }
}

/// The trainer's refusals name the copy, and an option that `verify` lacks.
std::string worded_for_replay(std::string message, const std::string& copy,
                              const std::string& folder) {
  for (size_t at = 0; (at = message.find(copy, at)) != std::string::npos; at += folder.size())
    message.replace(at, copy.size(), folder);
  if (const size_t at = message.find(kRemedyForChanges); at != std::string::npos) {
    message.replace(at, kRemedyForChanges.size(),
                    "A replay needs the run's own recipe and data. Undo that, or train a new run "
                    "and compare the two.");
  }
  return message;
}

std::string explain_difference(const Verdict& verdict) {
  std::string text = "they differ at " + describe(*verdict.first_difference) + "\n";
  if (!verdict.tensors.empty()) text += "  first in " + printable(verdict.tensors[0]) + "\n";
  for (const SettingChange& change : verdict.changes) {
    if (!change.is_likely_cause) continue;
    text += printable(fmt::format("  likely cause: {} was {}, and with the replay is {}",
                                  change.key, change.reference_value, change.value)) +
            "\n";
  }
  return text;
}

}  // namespace

Replay replay_run(const std::string& folder, const ReplayOptions& options,
                  const TrainRunner& runner) {
  const Curve recorded = read_run(folder);
  const int64_t start = start_of_replay(recorded, options.from);
  const int64_t last = recorded.points.back().step;
  const int64_t end = start + std::min(options.steps, last - start);

  const TrialFolder scratch;
  const std::string copy = scratch.path() + "/run";
  copy_run_at(folder, start, copy);
  // The rest of the layout stays, since the model may need it to fit.
  TrainCall call{
      folder + "/config.yaml",
      {"threads=auto", "restarts=0", "zero.shard_group=all", "zero.offload_dir=" + scratch.path(),
       "checkpoint.every=none", "checkpoint.best=false"},
      options.ranks,
      {.out = copy, .resume = true, .stop_after = end}};
  call.overrides.insert(call.overrides.end(), options.overrides.begin(), options.overrides.end());
  try {
    runner(call);
  } catch (const InputError& error) {
    throw InputError(worded_for_replay(error.what(), copy, folder));
  }

  Curve replayed = read_run(copy);
  std::erase_if(replayed.points, [&](const Point& point) { return point.step <= start; });
  if (std::ssize(replayed.points) != end - start) {
    fail("the replay ended after {} of {} steps", replayed.points.size(), end - start);
  }
  const Verdict verdict = judge(recorded, replayed, {});
  if (verdict.shared_steps != end - start) {
    fail<InputError>(
        "{}/metrics.jsonl lacks some of the steps {} to {}. Restore it, or give another --from.",
        folder, start + 1, end);
  }
  const std::string stretch =
      fmt::format("replayed steps {} to {} of {}, from {}\n", start + 1, end, last,
                  start == 0 ? "the start" : fmt::format("the checkpoint of step {}", start));
  if (verdict.first_difference) return {false, stretch + explain_difference(verdict)};
  const bool has_weights = end == last && !recorded.weights_hash.empty();
  return {true, stretch + fmt::format(
                              "the losses, gradient norms and rates{} are identical, bit for bit\n",
                              has_weights ? ", and the final weights," : "")};
}

}  // namespace lockstep::apps
