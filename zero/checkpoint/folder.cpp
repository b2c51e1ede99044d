#include "zero/checkpoint/folder.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "runtime/fail.hpp"
#include "runtime/io/held_folder.hpp"
#include "zero/checkpoint/tensor_files.hpp"

namespace lockstep::zero {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";

std::string step_name(int64_t step) { return fmt::format("{}{:08}", kPrefix, step); }

// The folders named as a step with `suffix`, newest first.
std::vector<SavedStep> list(const std::string& folder, const std::string& suffix) {
  std::vector<SavedStep> steps;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; it != end; it.increment(error)) {
    const std::string name = it->path().filename();
    if (!name.starts_with(kPrefix)) continue;
    int64_t step = 0;
    std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
    if (name == step_name(step) + suffix) steps.push_back({step, it->path()});
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    fail<InputError>("cannot list the checkpoints in {}: {}.", with_present_names(folder),
                     error.message());
  }
  std::ranges::sort(steps, std::greater(), &SavedStep::step);
  return steps;
}

}  // namespace

std::vector<SavedStep> saved_steps(const std::string& folder) { return list(folder, ""); }

std::string Commit::path() const { return fs::path(folder) / step_name(step); }
std::string Commit::partial_path() const { return path() + ".partial"; }

std::string Commit::unsynced_path(const std::string& name) const {
  return partial_path() + "/" + name + ".unsynced";
}

void Commit::clear_the_way(const std::vector<std::string>& damaged) const {
  for (const SavedStep& saved : saved_steps(folder)) {
    const auto is_this_one = [&](const fs::path& other) {
      return other.filename() == step_name(saved.step);
    };
    if (std::ranges::any_of(damaged, is_this_one)) {
      remove_path(saved.path + ".damaged");
      rename_path(saved.path, saved.path + ".damaged");
    } else if (saved.step >= step) {
      fail<InputError>(
          "cannot save step {}, since {} exists and is never overwritten. Load it and go on from "
          "there, or save to another folder.",
          step, with_present_names(saved.path));
    }
  }
  for (const SavedStep& leftover : list(folder, ".partial")) remove_path(leftover.path);
}

void Commit::begin() const { make_folders(partial_path()); }

void Commit::mark_synced(const std::string& name) const {
  rename_path(unsynced_path(name), partial_path() + "/" + name);
}

bool Commit::all_synced() const {
  std::error_code error;
  for (int rank = 0; rank < ranks; ++rank) {
    if (!fs::exists(partial_path() + "/" + tensor_file_name(rank), error)) return false;
  }
  return true;
}

bool Commit::finish() const {
  // Rank 0 synced the manifest before its tensors. Whoever renames it does the rest.
  const std::string manifest = partial_path() + "/" + Manifest::kFileName;
  if (!rename_if_present(unsynced_path(Manifest::kFileName), manifest)) return false;
  sync_path(partial_path());
  rename_path(partial_path(), path());
  sync_path(folder);
  if (keep == 0) return true;
  const std::vector<SavedStep> saved = saved_steps(folder);
  for (int64_t i = std::ssize(saved) - 1; i >= keep; --i) {
    if (std::ranges::count(kept_steps, saved[i].step) > 0) continue;
    // Half a checkpoint must not pass for a damaged one.
    rename_path(saved[i].path, saved[i].path + ".partial");
    remove_path(saved[i].path + ".partial");
  }
  return true;
}

void Commit::abandon() const {
  try {
    remove_path(partial_path());
  } catch (const Error&) {
    return;  // the first failure is the one to report, and the next save tidies up
  }
}

}  // namespace lockstep::zero
