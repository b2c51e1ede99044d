// run.json: a run's recipe, where it ran, and what changed when it was resumed.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>

#include "lockstep/apps/trainer.hpp"

namespace lockstep {
class JsonField;
}  // namespace lockstep

namespace lockstep::apps {

/// Where a resumed run went on with another build or hardware.
constexpr const char* kLaterEnvironments = "later_environments";

/// What it takes to repeat a run, beside its config.
nlohmann::ordered_json provenance(const std::string& data_hash);

/// Saves the task's files first, so that a folder with run.json is whole.
void start_run_file(const std::filesystem::path& folder, const Config& config, const Task& task);

/// How the recipe and data differ from the run's. Throws InputError if its base model does.
std::string changes_from_run(const std::filesystem::path& folder, const Config& config,
                             const Task& task);
void record_changes(const std::filesystem::path& folder, int64_t step,
                    const std::string& differences, const Config& config, const Task& task);
/// For a run of an older version: config.yaml is about to set the keys that it lacked.
void record_new_keys(const std::filesystem::path& folder, const Config& config, const Task& task);
/// Says how the environment differs from that of the run's last steps, and records the new one.
void record_environment(const std::filesystem::path& folder, int64_t step);

/// All that a resumed run must share with its beginning.
std::map<std::string, std::string> recipe_with_data(const Config& config, const Task& task);

/// The version that run.json, summary.json or one of the later environments records.
int64_t arithmetic_of(const JsonField& environment);

bool holds_run(const std::filesystem::path& folder);

/// The Task::base_hash of the run in `folder`.
std::string read_base_hash(const std::filesystem::path& folder);

/// After which the run was resumed on other data; 0 if it never was.
int64_t last_step_on_earlier_data(const std::filesystem::path& folder);
/// The same for any accepted change.
int64_t last_step_of_earlier_recipe(const std::filesystem::path& folder);

/// Both throw InputError if `folder` holds no run of a known format.
void require_run_folder(const std::filesystem::path& folder);
Config read_run_config(const std::filesystem::path& folder);
/// A run whose config lacks this key has version 1.
inline constexpr const char* kDataVersion = "data.version";

}  // namespace lockstep::apps
