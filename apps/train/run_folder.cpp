#include "apps/train/run_folder.hpp"

#include <sys/utsname.h>

#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "lockstep/apps/version.hpp"
#include "lockstep/nn/text.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

/// JSON has no literal for these, and null would not tell them apart.
Json json_number(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return value;
}

std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 2);
  }
  utsname system{};
  uname(&system);
  return system.machine;
}

/// What it takes to repeat a run, beside its config.
Json provenance(const std::string& data_hash) {
  return {{"format_version", RunFolder::kFormatVersion},
          {"version", version()},
          {"compiler", __VERSION__},
          {"hardware", processor_name()},
          {"ranks", world_size()},
          {"threads", num_threads()},
          {"data_hash", data_hash}};
}

[[noreturn]] void fail_to_write(const fs::path& path) {
  fail("cannot write {}: {}. Check the disk's free space and permissions.", path.string(),
       std::strerror(errno));
}

/// A reader sees the whole file or none of it.
void write_file(const fs::path& path, const std::string& content) {
  const fs::path partial = path.string() + ".partial";
  std::ofstream file(partial, std::ios::binary);
  file << content;
  file.close();
  if (!file || std::rename(partial.c_str(), path.c_str()) != 0) fail_to_write(path);
}

[[noreturn]] void fail_taken(const fs::path& folder) {
  fail<InputError>(
      "{} exists already, and a run never overwrites anything. Give another --out, or --resume "
      "to continue a run there.",
      folder.string());
}

fs::path make_folder(const TrainOptions& options) {
  try {
    if (!options.out.empty()) {
      const bool is_free =
          !fs::exists(options.out) || (fs::is_directory(options.out) && fs::is_empty(options.out));
      if (!is_free) fail_taken(options.out);
      fs::create_directories(options.out);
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

}  // namespace

RunFolder::RunFolder(fs::path path, std::string data_hash)
    : path_(std::move(path)), data_hash_(std::move(data_hash)) {}

RunFolder RunFolder::create(const TrainOptions& options, const Config& config, const Task& task) {
  RunFolder run(make_folder(options), task.data_hash);
  // Of two runs that found the same folder empty, only one can create this file.
  run.metrics_.reset(std::fopen((run.path_ / "metrics.jsonl").c_str(), "wx"));
  if (!run.metrics_ && errno == EEXIST) fail_taken(run.path_);
  if (!run.metrics_) {
    fail<InputError>("cannot write in the run folder {}: {}. Give another --out.",
                     run.path_.string(), std::strerror(errno));
  }
  write_file(run.path_ / "config.yaml", config.to_yaml());
  if (task.save) task.save(run.path_);
  write_file(run.path_ / "run.json", dump(provenance(task.data_hash), 2));
  return run;
}

void RunFolder::append(const StepRecord& record) {
  Json json{{"step", record.step},
            {"loss", json_number(record.loss)},
            {"grad_norm", json_number(record.grad_norm)},
            {"lr", json_number(record.lr)},
            {"tokens_per_s", json_number(record.weight / record.seconds)}};
  if (record.validation_loss) json["validation_loss"] = json_number(*record.validation_loss);
  if (!record.skipped.empty()) json["skipped"] = record.skipped;
  if (std::fputs(dump(json).c_str(), metrics_.get()) < 0 || std::fflush(metrics_.get()) != 0) {
    fail_to_write(path_ / "metrics.jsonl");
  }
}

void RunFolder::write_summary(const TrainSummary& summary) const {
  const auto& validation_loss = summary.validation_loss;
  Json json{{"steps", summary.steps},
            {"final_loss", json_number(summary.final_loss)},
            {"validation_loss", validation_loss ? json_number(*validation_loss) : Json()},
            {"weights_hash", summary.weights_hash},
            {"tokens_per_s", json_number(summary.tokens_per_s)},
            {"peak_tensor_bytes", summary.peak_tensor_bytes},
            {"peak_rss_bytes", summary.peak_rss_bytes}};
  json.update(provenance(data_hash_));
  write_file(path_ / "summary.json", dump(json, 2));
}

Config read_run_config(const fs::path& folder) {
  constexpr int64_t kMaxBytes = 1 << 20;
  const std::string file = folder / "run.json";
  std::error_code error;
  if (!fs::exists(file, error)) {
    fail<InputError>(
        "{} is no run folder: it has no run.json. Give one that `lockstep train` made.",
        folder.string());
  }
  const Json json = Json::parse(read_text(file, kMaxBytes), nullptr, false);
  if (!json.contains("format_version") || !json["format_version"].is_number_integer()) {
    fail<InputError>("{} is damaged: it has no format_version. Restore it from a copy.", file);
  }
  if (json["format_version"] != RunFolder::kFormatVersion) {
    fail<InputError>("{} has format version {}, but Lockstep {} reads version {}. Update Lockstep.",
                     file, json["format_version"].dump(), version(), RunFolder::kFormatVersion);
  }
  return Config(folder / "config.yaml");
}

}  // namespace lockstep::apps
