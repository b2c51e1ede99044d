#include "models/config_file.hpp"

#include <algorithm>

#include "lockstep/data/text.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/json.hpp"

namespace lockstep {
namespace {

nlohmann::json to_json(const ConfigFile::Value& value) {
  return std::visit([](const auto& each) { return nlohmann::json(each); }, value);
}

std::string spell(const nlohmann::json& value, int indent = -1) {
  return value.dump(indent, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

struct ConfigFile::Json {
  nlohmann::json object = nlohmann::json::object();

  /// `otherwise` is null where the key must be there.
  template <class T>
  T get(const ConfigFile& file, const std::string& key, const std::optional<T>& otherwise,
        bool (nlohmann::json::*is_right)() const noexcept, const char* type) const {
    if (!file.has(key) && otherwise) return *otherwise;
    if (!file.has(key) || !(object.at(key).*is_right)()) {
      file.reject(key, fmt::format("must be {}.", type));
    }
    return object.at(key).get<T>();
  }
};

ConfigFile::ConfigFile(std::string source)
    : json_(std::make_shared<Json>()), source_(std::move(source)) {}

ConfigFile ConfigFile::read(const std::string& path) {
  constexpr int64_t kMaxBytes = 64 << 20;
  return parse(read_text(path, kMaxBytes), path);
}

ConfigFile ConfigFile::parse(const std::string& text, const std::string& source) {
  ConfigFile file(source);
  file.json_ = std::make_shared<Json>(Json{parse_json(text, source)});
  if (!file.json_->object.is_object()) fail<InputError>("{} must hold a JSON object.", source);
  return file;
}

bool ConfigFile::has(const std::string& key) const {
  return !is_null(key) && json_->object.contains(key);
}

bool ConfigFile::is_null(const std::string& key) const {
  if (asked_) asked_->insert(key);
  return json_->object.contains(key) && json_->object.at(key).is_null();
}

std::vector<std::string> ConfigFile::keys() const {
  std::vector<std::string> all;
  for (const auto& item : json_->object.items()) all.push_back(item.key());
  return all;
}

int64_t ConfigFile::integer(const std::string& key, std::optional<int64_t> otherwise) const {
  return json_->get(*this, key, otherwise, &nlohmann::json::is_number_integer, "an integer");
}

double ConfigFile::number(const std::string& key, std::optional<double> otherwise) const {
  return json_->get(*this, key, otherwise, &nlohmann::json::is_number, "a number");
}

bool ConfigFile::flag(const std::string& key, bool otherwise) const {
  return json_->get<bool>(*this, key, otherwise, &nlohmann::json::is_boolean, "true or false");
}

std::string ConfigFile::text(const std::string& key,
                             const std::optional<std::string>& otherwise) const {
  return json_->get(*this, key, otherwise, &nlohmann::json::is_string, "a string");
}

std::vector<std::string> ConfigFile::texts(const std::string& key) const {
  std::vector<std::string> all;
  if (!has(key)) return all;
  for (const JsonField& item : JsonField(json_->object, source_)[key].items()) {
    all.push_back(item.text());
  }
  return all;
}

std::vector<double> ConfigFile::numbers(const std::string& key) const {
  if (!has(key)) return {};
  const nlohmann::json& list = json_->object.at(key);
  if (!list.is_array() || !std::ranges::all_of(list, &nlohmann::json::is_number)) {
    reject(key, "must be a list of numbers.");
  }
  return list.get<std::vector<double>>();
}

std::vector<int64_t> ConfigFile::integers(const std::string& key) const {
  if (!has(key)) return {};
  const nlohmann::json& value = json_->object.at(key);
  if (!std::ranges::all_of(value, &nlohmann::json::is_number_integer) || value.is_object()) {
    reject(key, "must be an integer, or a list of them.");
  }
  return {value.begin(), value.end()};
}

ConfigFile ConfigFile::section(const std::string& key) const {
  ConfigFile inner(source_ + ": " + key);
  if (!has(key)) return inner;
  if (!json_->object.at(key).is_object()) reject(key, "must be an object.");
  inner.json_ = std::make_shared<Json>(Json{json_->object.at(key)});
  return inner;
}

void ConfigFile::require(const std::string& key, const std::vector<Value>& supported) const {
  if (!has(key)) return;
  std::string list;
  for (const Value& value : supported) {
    if (to_json(value) == json_->object.at(key)) return;
    list += (list.empty() ? "" : " or ") + spell(to_json(value));
  }
  reject(key, fmt::format("Lockstep computes only {}. Use another model.", list));
}

void ConfigFile::reject(const std::string& key, const std::string& problem) const {
  constexpr size_t kMaxShown = 200;
  fail<InputError>("{}: {} is {}, but {}", source_, key,
                   has(key) ? spell(json_->object.at(key)).substr(0, kMaxShown) : "missing",
                   problem);
}

void ConfigFile::set(const std::string& key, const Value& value) {
  own_json().object[key] = to_json(value);
}

void ConfigFile::erase(const std::string& key) { own_json().object.erase(key); }

void ConfigFile::set_section(const std::string& key, const ConfigFile& section) {
  own_json().object[key] = section.json_->object;
}

void ConfigFile::fill_from(const ConfigFile& more) {
  for (const auto& [key, value] : more.json_->object.items()) own_json().object.emplace(key, value);
}

ConfigFile ConfigFile::read_part() const {
  ConfigFile part(source_);
  for (const auto& [key, value] : json_->object.items()) {
    if (asked_->contains(key)) part.json_->object[key] = value;
  }
  return part;
}

std::vector<std::string> ConfigFile::unread_keys() const {
  std::vector<std::string> unread;
  for (const auto& [key, value] : json_->object.items()) {
    if (!asked_->contains(key) && !value.empty() && value != false) unread.push_back(key);
  }
  return unread;
}

ConfigFile::Json& ConfigFile::own_json() {
  if (json_.use_count() > 1) json_ = std::make_shared<Json>(*json_);
  return *json_;
}

std::string ConfigFile::dump() const { return spell(json_->object, 2) + '\n'; }

}  // namespace lockstep
