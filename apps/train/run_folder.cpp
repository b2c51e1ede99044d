#include "apps/train/run_folder.hpp"

#include <cmath>
#include <fstream>
#include <thread>

#include "apps/settings/settings.hpp"
#include "dist/launch/restarts.hpp"
#include "lockstep/apps/version.hpp"
#include "lockstep/runtime/device_info.hpp"
#include "lockstep/zero/environment.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/json.hpp"
#include "runtime/messages.hpp"

namespace lockstep::apps {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* kMetrics = "metrics.jsonl";
constexpr const char* kBaseHash = "base model hash";
constexpr const char* kStartHash = "starting model hash";
constexpr const char* kRunFile = "run.json";
constexpr const char* kSummary = "summary.json";
constexpr const char* kArithmetic = "arithmetic";

/// JSON has no literal for these, and null would not tell them apart.
Json json_number(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return value;
}

void add_validation(const std::string& prefix, const Validation& validation, Json& json) {
  json[prefix + "loss"] = json_number(validation.loss);
  for (const auto& [name, value] : validation.metrics)
    json.emplace(prefix + name, json_number(value));
  for (const auto& [name, loss] : validation.losses)
    json[prefix + "losses"][name] = json_number(loss);
}

std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

/// What it takes to repeat a run, beside its config.
Json provenance(const std::string& data_hash) {
  const ComputeEnvironment environment = environment_of(default_device());
  return {{"format_version", RunFolder::kFormatVersion},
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
  if (json["format_version"] != RunFolder::kFormatVersion) {
    fail<InputError>("{} has format version {}, but Lockstep {} reads version {}. Update Lockstep.",
                     file, json["format_version"].dump(), version(), RunFolder::kFormatVersion);
  }
  return json;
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
  replace_file(folder / kRunFile, dump(json, 2));
}

void record_changes(const fs::path& folder, int64_t step, const std::string& differences,
                    const Config& config, const Task& task) {
  Json changes = read_run_file(folder)["changes"];
  if (!changes.is_array()) changes = Json::array();
  changes.push_back({{"after_step", step}, {"differences", differences.substr(1)}});
  write_run_file(folder, config, task, std::move(changes));
  print_message("accepting these changes:{}\n", differences);
}

/// For a run of an older version: config.yaml is about to set the keys that it lacked.
void record_new_keys(const fs::path& folder, const Config& config, const Task& task) {
  nlohmann::json json = read_run_file(folder);
  const size_t known = json["recipe"].size();
  for (const auto& [key, value] : config.recipe()) json["recipe"].emplace(key, value);
  if (task.start_hash) json["recipe"].emplace(kStartHash, task.start_hash());
  if (json["recipe"].size() > known) replace_file(folder / kRunFile, dump(json, 2));
}

constexpr std::pair<const char*, const char*> kEnvironment[] = {
    {"version", "version was {} and is {}"},
    {"build", "build was {} and is {}"},
    {"hardware", "hardware was {} and is {}"},
    {"instruction_set", "instruction set was {} and is {}"},
    {"libraries", "libraries were {} and are {}"}};

/// Says how the environment differs from that of the run's last steps, and records the new one.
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
  replace_file(folder / kRunFile, dump(run, 2));
}

/// The part of metrics.jsonl that ends with the last whole line of a step up to `most`.
struct MetricsPrefix {
  int64_t step = 0;
  int64_t bytes = 0;

  MetricsPrefix(const std::string& path, int64_t most) {
    std::ifstream file(path, std::ios::binary);
    int64_t end = 0;
    for (std::string line; step < most && std::getline(file, line) && !file.eof();) {
      end += std::ssize(line) + 1;
      auto json = nlohmann::json::parse(line, nullptr, false);
      if (!json.contains("step") || !json["step"].is_number_integer()) continue;
      if (json["step"] > most) break;
      step = json["step"];
      bytes = end;
    }
  }
};

[[noreturn]] void fail_taken(const fs::path& folder) {
  fail<InputError>(
      "{} exists already, and a run never overwrites anything. Give another --out, or --resume "
      "to continue a run there.",
      folder.string());
}

fs::path make_folder(const TrainOptions& options) {
  try {
    if (!options.out.empty()) {
      const fs::path out = options.out;
      const bool is_free = !fs::exists(out) || (fs::is_directory(out) && fs::is_empty(out));
      if (!is_free && !options.resume) fail_taken(out);
      if (!is_free && !fs::exists(out / kMetrics) && !fs::exists(out / kRunFile)) {
        fail<InputError>("{} is not empty, but holds no run to resume. Give another --out.",
                         options.out);
      }
      fs::create_directories(out);
      return options.out;
    }
    fs::create_directories("runs");
    for (int64_t number = 1;; ++number) {
      fs::path folder = fmt::format("runs/{}-{}", options.name, number);
      if (!fs::exists(folder) && fs::create_directory(folder)) return folder;
    }
  } catch (const fs::filesystem_error& error) {
    fail<InputError>("cannot create the run folder {}: {}. Give another --out.",
                     error.path1().string(), error.code().message());
  }
}

File open_and_lock(const fs::path& folder) {
  File metrics = [&] {
    try {
      return File::open_log(folder / kMetrics);
    } catch (const Error& error) {
      fail<InputError>("cannot write in the run folder {}. Give another --out. ({})",
                       folder.string(), error.what());
    }
  }();
  // The ranks of a run that was just killed may take a moment to end.
  constexpr int kTries = 100;
  for (int tries = 0; !metrics.try_lock(); ++tries) {
    if (tries == kTries) {
      fail<InputError>("{} is in use by another run. Stop that one, or give another --out.",
                       folder.string());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return metrics;
}

}  // namespace

std::map<std::string, std::string> recipe_with_data(const Config& config, const Task& task) {
  std::map<std::string, std::string> recipe = config.recipe();
  recipe["data hash"] = task.data_hash;
  if (config.integer("eval.patience") > 0) recipe["eval.every"] = config.text("eval.every");
  if (!task.base_hash.empty()) recipe[kBaseHash] = task.base_hash;
  if (task.start_hash) recipe[kStartHash] = task.start_hash();
  return recipe;
}

RunFolder::RunFolder(fs::path path, std::string data_hash)
    : path_(std::move(path)),
      held_(path_),
      data_hash_(std::move(data_hash)),
      metrics_(open_and_lock(path_)) {}

RunFolder RunFolder::open(const TrainOptions& options, const Config& config, const Task& task) {
  if (options.resume && options.out.empty()) {
    fail<InputError>("--resume needs --out, the folder of the run to continue.");
  }
  if (options.accept_changes && !options.resume) {
    fail<InputError>("--accept-changes has no meaning without --resume. Add that, or drop it.");
  }
  const fs::path folder = make_folder(options);
  RunFolder run(folder, task.data_hash);
  run.is_restarted_ = dist::folder_of_earlier_start().has_value();
  // run.json is written last, so a run that was killed before that has not begun.
  run.is_resumed_ = fs::exists(run.path_ / kRunFile) || run.metrics_.size() > 0 ||
                    fs::exists(run.path_ / "checkpoints");
  if (run.is_resumed_) {
    if (!options.resume) fail_taken(run.path_);
    run.compare_with_earlier(options, config, task);
    return run;
  }
  if (options.resume) {
    print_message("{} holds no run yet, so this one starts afresh\n", run.path_.string());
  }
  dist::hold_folder_for_restart(run.present_path());
  run.start(config, task);
  return run;
}

std::string RunFolder::present_path() const {
  std::error_code is_gone;
  return fs::equivalent(path_, held_path(), is_gone) ? path_.string()
                                                     : with_present_names(held_.path());
}

void RunFolder::start(const Config& config, const Task& task) const {
  sync_path(path_ / "..");
  replace_file(path_ / "config.yaml", config.to_yaml());
  write_run_file(path_, config, task, Json::array());
}

void RunFolder::compare_with_earlier(const TrainOptions& options, const Config& config,
                                     const Task& task) {
  const nlohmann::json json = read_run_file(path_);
  const JsonField earlier(json, path_ / kRunFile);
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
        path_.string(), before[kBaseHash], task.base_hash.empty() ? "none" : task.base_hash);
  }
  accepted_changes_ = list_changes(before, now);
  if (!accepted_changes_.empty() && !options.accept_changes) {
    fail<InputError>(
        "the run in {} has another recipe or other data:{}\nUndo that, or add --accept-changes to "
        "go on with the new values.",
        path_.string(), accepted_changes_);
  }
}

void RunFolder::continue_after(int64_t step, int64_t last_step, const Config& config,
                               const Task& task) {
  if (!is_resumed_) return;
  if (step > 0) {
    print_message("resuming after step {}\n", step);
  } else {
    const int64_t reached = MetricsPrefix(metrics_.path(), INT64_MAX).step;
    if (fs::exists(path_ / kSummary) ||
        (!is_restarted_ &&
         !read_checkpoint_settings(read_run_config(path_)).may_precede_first(reached))) {
      fail<InputError>(
          "the run in {} reached step {}, but has no checkpoint to resume from. Restore its "
          "checkpoints from a copy, or start again with another --out.",
          path_.string(), reached);
    }
    print_message(
        "warning: the run ended after step {}, before its first checkpoint; repeating it "
        "from step 1\n",
        reached);
  }
  // First, since the task may still refuse the changes.
  if (!accepted_changes_.empty()) record_changes(path_, step, accepted_changes_, config, task);
  record_environment(path_, step);
  const MetricsPrefix kept(metrics_.path(), step);
  if (kept.step < step) {
    print_message("warning: {} lacks steps {} to {}\n", metrics_.path(), kept.step + 1, step);
  }
  if (step < last_step || kept.bytes < metrics_.size()) remove_path(path_ / kSummary);
  metrics_.truncate(kept.bytes);
  record_new_keys(path_, config, task);
  replace_file(path_ / "config.yaml", config.to_yaml());
  dist::hold_folder_for_restart(present_path());
}

void RunFolder::append(const StepRecord& record) {
  Json json{{"step", record.step},
            {"loss", json_number(record.loss)},
            {"grad_norm", json_number(record.grad_norm)},
            {"lr", json_number(record.lr)},
            {"tokens_per_s", json_number(record.tokens / record.seconds)}};
  if (record.counts_targets) json["targets"] = std::llround(record.tokens);
  if (record.tokens_read) json["tokens_read"] = *record.tokens_read;
  if (record.epoch) json["epoch"] = *record.epoch;
  if (record.initial_validation)
    add_validation("initial_validation_", *record.initial_validation, json);
  if (record.validation) add_validation("validation_", *record.validation, json);
  if (!record.skipped.empty()) json["skipped"] = record.skipped;
  for (const auto& [name, value] : record.metrics) json.emplace(name, json_number(value));
  for (const auto& [name, norm] : record.gradients.norms)
    json["grad_norms"][name] = json_number(norm);
  for (const auto& [name, hash] : record.gradients.hashes) json["grad_hashes"][name] = hash;
  metrics_.append(dump(json));
  took_steps_ = true;
}

void RunFolder::write_summary(const TrainSummary& summary) const {
  if (!took_steps_ && fs::exists(held_path() / kSummary)) return;
  const auto& validation_loss = summary.validation_loss;
  Json json{{"steps", summary.steps},
            {"final_loss", json_number(summary.final_loss)},
            {"validation_loss", validation_loss ? json_number(*validation_loss) : Json()},
            {"weights_hash", summary.weights_hash},
            {"tokens_per_s", json_number(summary.tokens_per_s)},
            {"peak_tensor_bytes", summary.peak_tensor_bytes},
            {"peak_rss_bytes", summary.peak_rss_bytes}};
  if (summary.tokens_read_per_s > 0)
    json["tokens_read_per_s"] = json_number(summary.tokens_read_per_s);
  if (summary.best_step > 0) {
    json["best_step"] = summary.best_step;
    json["best_validation_loss"] = json_number(summary.best_validation_loss);
  }
  json.update(provenance(data_hash_));
  replace_file(held_path() / kSummary, dump(json, 2));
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
