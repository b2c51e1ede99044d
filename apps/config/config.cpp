#include "lockstep/apps/config.hpp"

#include <algorithm>

#include "apps/config/key_table.hpp"
#include "apps/config/numbers.hpp"
#include "apps/config/words.hpp"
#include "apps/config/yaml.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

std::string spell(const std::vector<std::string>& items) {
  std::vector<std::string> scalars(items.size());
  std::transform(items.begin(), items.end(), scalars.begin(), apps::yaml_scalar);
  return items.size() == 1 ? scalars[0] : "[" + apps::join(scalars) + "]";
}

/// The lines that open those sections of `name` which the key before it did not, then `name`'s
/// own last part.
std::string nested_name(const std::string& name, const std::string& previous) {
  std::string text;
  std::string indent;
  size_t start = 0;
  for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', start)) {
    if (!previous.starts_with(name.substr(0, dot + 1))) {
      text += indent + name.substr(start, dot - start) + ":\n";
    }
    indent += "  ";
    start = dot + 1;
  }
  return text + indent + name.substr(start);
}

/// Whether a key of the recipe lies in the same top section. YAML allows a section only once.
bool shares_section_with_recipe(const Key& key) {
  const std::string section = key.name.substr(0, key.name.find('.')) + ".";
  return std::any_of(config_keys().begin(), config_keys().end(), [&](const Key& other) {
    return other.kind == KeyKind::recipe && other.name.starts_with(section);
  });
}

}  // namespace

Config::Config() {
  for (const Key& key : config_keys()) {
    settings_[key.name] = {};
    if (!key.default_value.empty()) set(key.name, key.default_value, "");
  }
}

Config::Config(const std::string& file, const std::vector<std::string>& overrides) : Config() {
  if (!file.empty()) read_file(file);
  for (const std::string& pair : overrides) {
    const size_t equals = pair.find('=');
    if (equals == std::string::npos) {
      fail<InputError>("command line: {} is no override. Write KEY=VALUE, such as steps=100.",
                       apps::quote(pair));
    }
    set(pair.substr(0, equals), pair.substr(equals + 1));
  }
}

void Config::resolve(const std::string& key, const std::string& value) {
  set(key, value, std::string(setting(key).origin));
  setting(key).was_read = true;
}

const Config::Setting& Config::setting(const std::string& key) const {
  const auto found = settings_.find(key);
  if (found == settings_.end()) fail("the config key {} is read, but was never registered", key);
  return found->second;
}

const std::vector<std::string>& Config::items(const std::string& key) const {
  setting(key).was_read = true;
  if (!setting(key).items.empty()) return setting(key).items;
  fail<InputError>("{0}{1} is missing. Add it to the config, or give {1}=VALUE: {2}.",
                   file_.empty() ? "" : file_ + ": ", key, apps::find_key(key)->type.description);
}

const std::string& Config::text(const std::string& key) const {
  if (items(key).size() != 1) reject(key, "must be a single value here.");
  return items(key)[0];
}

int64_t Config::integer(const std::string& key) const {
  if (const auto value = apps::parse_integer(text(key))) return *value;
  reject(key, "must be an integer here.");
}

double Config::number(const std::string& key) const {
  if (const auto value = apps::parse_number(text(key))) return *value;
  reject(key, "must be a number here.");
}

std::vector<double> Config::numbers(const std::string& key) const {
  std::vector<double> values;
  for (const std::string& item : items(key)) {
    const auto value = apps::parse_number(item);
    if (!value) reject(key, "must hold only numbers here.");
    values.push_back(*value);
  }
  return values;
}

bool Config::is(const std::string& key, const std::string& word) const {
  setting(key).was_read = true;
  return setting(key).items == std::vector{word};
}

bool Config::is_number(const std::string& key) const {
  return setting(key).items.size() == 1 && apps::parse_number(text(key));
}

bool Config::is_set(const std::string& key) const { return !setting(key).origin.empty(); }

bool Config::is_default(const std::string& key) const {
  return setting(key).items == Config().setting(key).items;
}

std::string Config::describe(const std::string& key) const {
  return fmt::format("{} is {} ({})", key, spell(items(key)),
                     is_set(key) ? setting(key).origin : "the default");
}

std::string Config::start_of_rejection(const std::string& key) const {
  const std::string& origin = is_set(key) ? setting(key).origin : file_;
  return fmt::format("{}{} is {}{}, but ", origin.empty() ? "" : origin + ": ", key,
                     spell(items(key)), is_set(key) ? "" : " by default");
}

void Config::reject(const std::string& key, const std::string& problem) const {
  throw InputError(start_of_rejection(key) + problem);
}

std::string Config::to_yaml() const {
  std::string recipe = "# The recipe: what is computed.\n";
  std::string layout = "# The layout: where and when.\n";
  std::string previous;
  for (const Key& key : config_keys()) {
    // Such as the steps that follow from epochs, which other data must be free to change.
    const bool is_derived = !is_set(key.name) && !is_default(key.name) &&
                            std::ranges::any_of(config_keys(), [&](const Key& other) {
                              return std::ranges::count(other.replaces, key.name) > 0 &&
                                     is_set(other.name) && !is_default(other.name);
                            });
    if (setting(key.name).items.empty() || is_derived) continue;
    const bool is_recipe = key.kind == KeyKind::recipe;
    const bool stays_dotted = !is_recipe && shares_section_with_recipe(key);
    (is_recipe ? recipe : layout) +=
        fmt::format("{}: {}\n", stays_dotted ? key.name : nested_name(key.name, previous),
                    spell(items(key.name)));
    previous = key.name;
  }
  return recipe + "\n" + layout;
}

std::map<std::string, std::string> Config::recipe() const {
  std::map<std::string, std::string> values;
  for (const Key& key : config_keys()) {
    const auto& given = setting(key.name).items;
    if (key.kind != KeyKind::recipe || given.empty()) continue;
    // Only a path's meaning depends on the folder that it starts from.
    const bool takes_paths = key.type.parse("./name", "/a") != key.type.parse("./name", "/b");
    values[key.name] = takes_paths && given[0].starts_with('/') ? "(a path)" : spell(given);
  }
  return values;
}

}  // namespace lockstep
