// Reading a run folder, which may be growing, and may hold keys that this program does not know.
#include <algorithm>
#include <cinttypes>
#include <filesystem>
#include <fstream>

#include "apps/compare/curve.hpp"
#include "apps/config/words.hpp"
#include "apps/config/yaml.hpp"
#include "apps/train/logs.hpp"
#include "apps/train/run_file.hpp"
#include "data/text/names.hpp"
#include "lockstep/data/text.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/file.hpp"
#include "runtime/io/json.hpp"

namespace lockstep::apps {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Kind = SettingChange::Kind;

constexpr int64_t kMaxFileBytes = 1 << 20;
constexpr int64_t kMaxLineBytes = 4 << 20;

/// The lines of a file. One that has no end yet is still being written, and is left out.
class Lines {
 public:
  explicit Lines(const std::string& path, int64_t offset = 0)
      : path_(File::open(path).path()), file_(path, std::ios::binary), buffer_(kMaxLineBytes, 0) {
    file_.seekg(offset);
  }

  std::optional<std::string_view> next() {
    file_.getline(buffer_.data(), kMaxLineBytes);
    if (file_.eof()) return {};
    if (file_.fail()) {
      fail<InputError>("{} has a line of more than {} bytes, so Lockstep did not write it.", path_,
                       kMaxLineBytes);
    }
    return std::string_view(buffer_.data(), file_.gcount() - 1);
  }
  bool ended_in_a_line() const { return file_.gcount() > 0; }

 private:
  std::string path_;
  std::ifstream file_;
  std::string buffer_;
};

std::string metrics_file(const Curve& curve) { return fs::path(curve.folder) / "metrics.jsonl"; }

std::optional<double> number_in(const Json& json, const char* key) {
  const auto found = json.find(key);
  if (found == json.end()) return {};
  if (found->is_number()) return found->get<double>();
  if (*found != "NaN" && *found != "Infinity" && *found != "-Infinity") return {};
  return std::strtod(found->get_ref<const std::string&>().c_str(), nullptr);
}

std::map<std::string, std::string> hashes_in(const Json& json) {
  std::map<std::string, std::string> hashes;
  if (!json.contains("grad_hashes") || !json["grad_hashes"].is_object()) return hashes;
  for (const auto& [name, hash] : json["grad_hashes"].get_ref<const Json::object_t&>()) {
    if (hash.is_string()) hashes[name] = hash.get<std::string>();
  }
  return hashes;
}

std::optional<Point> parse_point(const Json& json) {
  const std::optional<double> loss = number_in(json, "loss");
  if (!loss || !json.contains("step") || !json["step"].is_number_unsigned()) return {};
  Point point{.step = json["step"].get<int64_t>(),
              .loss = *loss,
              .grad_norm = number_in(json, "grad_norm"),
              .lr = number_in(json, "lr"),
              .validation_loss = number_in(json, "validation_loss"),
              .tokens_per_s = number_in(json, "tokens_per_s")};
  std::string all;
  for (const auto& [name, hash] : hashes_in(json)) all += name + hash;
  if (!all.empty()) point.gradients_digest = std::hash<std::string>()(all);
  return point;
}

void add_named_metrics(const Json& json, int64_t step, Curve& curve) {
  constexpr size_t kMostMetrics = 32;
  constexpr std::string_view kInitial = "initial_";
  for (const auto& [key, given] : json.get_ref<const Json::object_t&>()) {
    const bool is_initial = key.starts_with("initial_validation_");
    const std::string name = key.substr(is_initial ? kInitial.size() : 0);
    const std::optional<double> value = number_in(json, key.c_str());
    if (!value || is_among(name, {"step", "loss", "grad_norm", "lr", "tokens_per_s", "targets",
                                  "tokens_read", "epoch", "validation_loss"}))
      continue;
    if (curve.metrics.contains(name) || curve.metrics.size() < kMostMetrics) {
      curve.metrics[name].emplace_back(is_initial ? 0 : step, *value);
    } else if (curve.notes.empty()) {
      curve.notes.push_back(fmt::format("only its first {} metrics are shown", kMostMetrics));
    }
  }
}

void read_metrics(Curve& curve) {
  const std::string file = metrics_file(curve);
  Lines lines(file);
  int64_t offset = 0;
  while (const auto line = lines.next()) {
    const Json json = Json::parse(*line, nullptr, false);
    std::optional<Point> point = parse_point(json);
    if (!point || point->step <= (curve.points.empty() ? 0 : curve.points.back().step)) {
      fail<InputError>("{}:{}: this line holds no later step with a loss: {}. Restore the file.",
                       file, curve.points.size() + 1, quote(std::string(*line)));
    }
    add_named_metrics(json, point->step, curve);
    point->offset = offset;
    offset += std::ssize(*line) + 1;
    curve.points.push_back(*point);
  }
  if (lines.ended_in_a_line()) curve.notes.emplace_back("its last line is not whole, and left out");
  if (curve.points.empty()) {
    fail<InputError>("{} has not finished a step yet. Compare it once it has.", curve.name);
  }
}

void read_memory(Curve& curve) {
  const fs::path file = fs::path(curve.folder) / kMemoryLog;
  if (!fs::exists(file)) return;
  Lines lines(file);
  while (const auto line = lines.next()) {
    int64_t step = 0;
    double tensors = 0;
    double resident = 0;
    if (std::sscanf(line->data(), "%" SCNd64 ",%lf,%lf", &step, &tensors, &resident) != 3) continue;
    const auto point = std::ranges::lower_bound(curve.points, step, {}, &Point::step);
    if (point == curve.points.end() || point->step != step) continue;
    point->peak_tensor_bytes = tensors;
    point->resident_bytes = resident;
  }
}

/// Every key counts as layout, until run.json says that it is of the recipe.
void add_config(const YamlNode& node, const std::string& key, Curve& curve) {
  if (node.kind == YamlNode::Kind::map) {
    for (size_t i = 0; i + 1 < node.children.size(); i += 2) {
      add_config(*node.children[i + 1], (key.empty() ? "" : key + ".") + node.children[i]->text,
                 curve);
    }
    return;
  }
  std::vector<std::string> items;
  for (const auto& item : node.children) items.push_back(item->text);
  curve.settings[key] = {key == "device" ? Kind::hardware : Kind::layout,
                         items.empty() ? node.text : "[" + join(items) + "]"};
}

/// run.json tells how a run began and summary.json how it ended, which a resume can set apart.
void add_provenance(const JsonField& file, Curve& curve) {
  const auto add = [&](Kind kind, const char* key, const std::string& value) {
    const auto [place, is_new] = curve.settings.insert({key, {kind, value}});
    std::string& all = place->second.value;
    if (!is_new && all != value && !all.ends_with(", then " + value)) all += ", then " + value;
  };
  add(Kind::build, "arithmetic", std::to_string(arithmetic_of(file)));
  for (const char* key : {"version", "build", "compiler", "libraries"}) {
    if (file.has(key)) add(Kind::build, key, file[key].text());
  }
  add(Kind::hardware, "hardware", file["hardware"].text());
  if (file.has("instruction_set")) {
    add(Kind::hardware, "instruction_set", file["instruction_set"].text());
  }
  if (file.has("ranks")) add(Kind::layout, "ranks", std::to_string(file["ranks"].count()));
  if (!file.has(kLaterEnvironments)) return;
  for (const JsonField& later : file[kLaterEnvironments].items()) add_provenance(later, curve);
}

void add_recipe(const JsonField& run, Curve& curve) {
  for (const auto& [key, value] : run["recipe"].members()) {
    if (value.text() == "(a path)") continue;  // its content is in the data hash
    curve.settings[key] = {key == "data hash" ? Kind::data : Kind::recipe, value.text()};
  }
  std::vector<std::string> changes;
  for (const JsonField& change : run["changes"].items()) {
    std::string differences = change["differences"].text();
    std::erase(differences, '\n');
    changes.push_back(fmt::format("after step {}:{}", change["after_step"].count(), differences));
  }
  curve.settings["changes on resuming"] = {Kind::recipe, changes.empty() ? "none" : join(changes)};
}

/// A step's hashes, and the line that has their order.
std::pair<std::map<std::string, std::string>, std::string> reread(const Curve& curve,
                                                                  const Point& point) {
  Lines lines(metrics_file(curve), point.offset);
  const std::string line(lines.next().value_or(""));
  return {hashes_in(Json::parse(line, nullptr, false)), line};
}

}  // namespace

Curve read_run(const std::string& folder) {
  const fs::path path = folder;
  Curve curve{.name = folder, .is_own = true, .folder = folder};
  require_run_folder(path);
  const std::string config = path / "config.yaml";
  add_config(parse_yaml(read_text(config, kMaxFileBytes), config), "", curve);
  const std::string run_file = path / "run.json";
  const Json run = parse_json(read_text(run_file, kMaxFileBytes), run_file);
  add_provenance({run, run_file}, curve);
  add_recipe({run, run_file}, curve);
  read_metrics(curve);
  read_memory(curve);

  const std::string summary_file = path / "summary.json";
  if (!fs::exists(summary_file)) return curve;
  const Json json = parse_json(read_text(summary_file, kMaxFileBytes), summary_file);
  const JsonField summary(json, summary_file);
  // The run may have gone on, and ended, since its metrics were read.
  if (summary["steps"].count() != curve.points.back().step) return curve;
  add_provenance(summary, curve);
  curve.weights_hash = summary["weights_hash"].text();
  curve.peak_tensor_bytes = summary["peak_tensor_bytes"].count();
  return curve;
}

std::vector<std::string> differing_gradients(const Curve& first, const Point& first_point,
                                             const Curve& second, const Point& second_point) {
  auto [hashes, line] = reread(first, first_point);
  auto [others, other_line] = reread(second, second_point);
  line += other_line;
  for (const auto& other : others) hashes.insert({other.first, ""});
  std::multimap<size_t, std::string> by_place;
  for (const auto& [name, hash] : hashes) {
    if (hash != others[name]) by_place.emplace(line.find('"' + name + '"'), name);
  }
  std::vector<std::string> names;
  for (const auto& [place, name] : by_place) names.push_back(name);
  return names;
}

}  // namespace lockstep::apps
