#include "apps/train/metrics_file.hpp"

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "apps/train/run_file.hpp"

namespace lockstep::apps {
namespace {

using Json = nlohmann::ordered_json;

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

}  // namespace

std::string metrics_line(const StepRecord& record) {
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
  return dump(json);
}

std::string summary_text(const TrainSummary& summary, const std::string& data_hash) {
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
  json.update(provenance(data_hash));
  return dump(json, 2);
}

MetricsPrefix metrics_up_to(const std::string& path, int64_t last_step) {
  std::ifstream file(path, std::ios::binary);
  MetricsPrefix prefix;
  int64_t end = 0;
  for (std::string line; prefix.step < last_step && std::getline(file, line) && !file.eof();) {
    end += std::ssize(line) + 1;
    auto json = nlohmann::json::parse(line, nullptr, false);
    if (!json.contains("step") || !json["step"].is_number_integer()) continue;
    if (json["step"] > last_step) break;
    prefix = {json["step"].get<int64_t>(), end};
  }
  return prefix;
}

}  // namespace lockstep::apps
