#include "apps/train/run_file.hpp"

#include "apps/settings/settings.hpp"
#include "lockstep/apps/version.hpp"
#include "lockstep/runtime/device_info.hpp"
#include "lockstep/zero/environment.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/file.hpp"
#include "runtime/io/json.hpp"
#include "runtime/messages.hpp"

namespace lockstep::apps {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;
constexpr const char* kBaseHash = "base model hash";
constexpr const char* kStartHash = "starting model hash";
constexpr const char* kRunFile = "run.json";
constexpr const char* kArithmetic = "arithmetic";

constexpr std::pair<const char*, const char*> kEnvironment[] = {
    {"version", "version was {} and is {}"},
    {"build", "build was {} and is {}"},
    {"hardware", "hardware was {} and is {}"},
    {"instruction_set", "instruction set was {} and is {}"},
    {"libraries", "libraries were {} and are {}"}};

nlohmann::json read_run_file(const fs::path& folder) {
  constexpr int64_t kMaxBytes = 1 << 20;
  const std::string file = folder / kRunFile;
  std::error_code error;
  if (!fs::exists(file, error)) {
    fail<InputError>(
        "{} is no run folder: it has no run.json. Give one that `lockstep train` made.",
        folder.string());
  }
  auto json = nlohmann::json::parse(File::open(file).read_all(kMaxBytes), nullptr, false);
  if (!json.contains("format_version") || !json["format_version"].is_number_integer()) {
    fail<InputError>("{} is damaged: it has no format_version. Restore it from a copy.", file);
  }
  if (json["format_version"] != kFormatVersion) {
    fail<InputError>("{} has format version {}, but Lockstep {} reads version {}. Update Lockstep.",
                     file, json["format_version"].dump(), version(), kFormatVersion);
  }
  return json;
}

void replace_run_file(const fs::path& folder, const Json& json) {
  replace_file(folder / kRunFile, json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
}

void write_run_file(const fs::path& folder, const Config& config, const Task& task, Json changes) {
  if (task.save) task.save(folder);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_regular_file()) sync_path(entry.path());
  }
  Json json = holds_run(folder) ? Json(read_run_file(folder)) : provenance(task.data_hash);
  json["data_hash"] = task.data_hash;
  json["recipe"] = recipe_with_data(config, task);
  json["changes"] = std::move(changes);
  replace_run_file(folder, json);
}

}  // namespace

Json provenance(const std::string& data_hash) {
  const ComputeEnvironment environment = environment_of(default_device());
  return {{"format_version", kFormatVersion},
          {"version", version()},
          {kArithmetic, environment.arithmetic},
          {"build", environment.build},
          {"compiler", __VERSION__},
          {"hardware", device_info(default_device()).name},
          {"instruction_set", environment.instruction_set},
          {"libraries", environment.libraries},
          {"ranks", world_size()},
          {"threads", num_threads()},
          {"data_hash", data_hash}};
}

void start_run_file(const fs::path& folder, const Config& config, const Task& task) {
  write_run_file(folder, config, task, Json::array());
}

std::string changes_from_run(const fs::path& folder, const Config& config, const Task& task) {
  const nlohmann::json json = read_run_file(folder);
  const JsonField earlier(json, folder / kRunFile);
  std::map<std::string, std::string> before;
  for (const auto& [key, value] : earlier["recipe"].members()) before[key] = value.text();
  before.emplace(kDataVersion, "1");
  auto now = recipe_with_data(config, task);
  // A key that an older version lacked is no change until somebody sets it.
  for (const auto& [key, value] : config.recipe()) {
    if (!before.contains(key) && (!config.is_set(key) || config.is_default(key))) now.erase(key);
  }
  if (!before.contains(kStartHash)) now.erase(kStartHash);
  if (before.contains(kBaseHash) && before[kBaseHash] != task.base_hash) {
    fail<InputError>(
        "the base model of the run in {} has changed: its hash was {} and is {}. The checkpoints "
        "hold only the weights that were trained on top of it. Restore it, or start a new run.",
        folder.string(), before[kBaseHash], task.base_hash.empty() ? "none" : task.base_hash);
  }
  return list_changes(before, now);
}

void record_changes(const fs::path& folder, int64_t step, const std::string& differences,
                    const Config& config, const Task& task) {
  Json changes = read_run_file(folder)["changes"];
  if (!changes.is_array()) changes = Json::array();
  changes.push_back({{"after_step", step}, {"differences", differences.substr(1)}});
  write_run_file(folder, config, task, std::move(changes));
  print_message("accepting these changes:{}\n", differences);
}

void record_new_keys(const fs::path& folder, const Config& config, const Task& task) {
  nlohmann::json json = read_run_file(folder);
  const size_t known = json["recipe"].size();
  for (const auto& [key, value] : config.recipe()) json["recipe"].emplace(key, value);
  if (task.start_hash) json["recipe"].emplace(kStartHash, task.start_hash());
  if (json["recipe"].size() > known) replace_run_file(folder, json);
}

void record_environment(const fs::path& folder, int64_t step) {
  nlohmann::json run = read_run_file(folder);
  const JsonField root(run, folder / kRunFile);
  const bool has_moved = root.has(kLaterEnvironments) && !run[kLaterEnvironments].empty();
  const JsonField last = has_moved ? root[kLaterEnvironments].items().back() : root;
  const Json now = provenance("");
  const int64_t arithmetic = now[kArithmetic];
  nlohmann::json entry = {{"after_step", step}, {kArithmetic, arithmetic}};
  bool differs = arithmetic_of(last) != arithmetic;
  if (differs) {
    print_message(
        "note: the arithmetic version was {} and is {}, so the bits may differ from an unbroken "
        "run\n",
        arithmetic_of(last), arithmetic);
  }
  const bool keeps_bits =
      !differs && default_device() == Device::cpu && read_run_config(folder).is("device", "cpu");
  for (const auto& [key, sentence] : kEnvironment) {
    const std::string here = now[key];
    entry[key] = here;
    if (!last.has(key) || last[key].text() == here) continue;
    differs = true;
    print_message(
        "note: the {}, {}\n", fmt::format(fmt::runtime(sentence), last[key].text(), here),
        keeps_bits ? "which changes no bit" : "so the bits may differ from an unbroken run");
  }
  if (!differs) return;
  run[kLaterEnvironments].push_back(entry);
  replace_run_file(folder, run);
}

std::map<std::string, std::string> recipe_with_data(const Config& config, const Task& task) {
  std::map<std::string, std::string> recipe = config.recipe();
  recipe["data hash"] = task.data_hash;
  if (config.integer("eval.patience") > 0) recipe["eval.every"] = config.text("eval.every");
  if (!task.base_hash.empty()) recipe[kBaseHash] = task.base_hash;
  if (task.start_hash) recipe[kStartHash] = task.start_hash();
  return recipe;
}

int64_t arithmetic_of(const JsonField& environment) {
  return environment.has(kArithmetic) ? environment[kArithmetic].count() : 1;
}

bool holds_run(const fs::path& folder) {
  std::error_code error;
  return fs::exists(folder / kRunFile, error);
}

void require_run_folder(const fs::path& folder) { read_run_file(folder); }

std::string read_base_hash(const fs::path& folder) {
  const nlohmann::json run = read_run_file(folder);
  const JsonField recipe = JsonField(run, folder / kRunFile)["recipe"];
  return recipe.has(kBaseHash) ? recipe[kBaseHash].text() : "";
}

int64_t last_step_on_earlier_data(const fs::path& folder) {
  const nlohmann::json run = read_run_file(folder);
  int64_t step = 0;
  for (const JsonField& change : JsonField(run, folder / kRunFile)["changes"].items()) {
    if (change["differences"].text().find("data hash") != std::string::npos)
      step = change["after_step"].count();
  }
  return step;
}

int64_t last_step_of_earlier_recipe(const fs::path& folder) {
  const nlohmann::json run = read_run_file(folder);
  const std::vector<JsonField> changes = JsonField(run, folder / kRunFile)["changes"].items();
  return changes.empty() ? 0 : changes.back()["after_step"].count();
}

Config read_run_config(const fs::path& folder) {
  read_run_file(folder);
  Config config(folder / "config.yaml");
  if (!config.is_set(kDataVersion)) config.set(kDataVersion, "1", "the run's age");
  return config;
}

}  // namespace lockstep::apps
