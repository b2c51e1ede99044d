#include "apps/config/key_table.hpp"

#include <algorithm>
#include <set>
#include <tuple>

#include "apps/config/foreign_keys.hpp"
#include "apps/config/words.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

/// Written only while the program is loaded.
std::vector<Key>& table() {
  static std::vector<Key> keys;
  return keys;
}

std::string section_of(const std::string& name) {
  const size_t dot = name.rfind('.');
  return dot == std::string::npos ? "" : name.substr(0, dot);
}

}  // namespace

RegisterKeys::RegisterKeys(std::initializer_list<Key> keys) {
  for (const Key& key : keys) {
    if (apps::find_key(key.name) != nullptr)
      fail("the config key {} exists already; read that one, or choose another name", key.name);
    const auto comes_later = [&](const Key& other) {
      return std::tie(key.kind, key.name) < std::tie(other.kind, other.name);
    };
    table().insert(std::find_if(table().begin(), table().end(), comes_later), key);
  }
}

const std::vector<Key>& config_keys() { return table(); }

namespace apps {

const Key* find_key(const std::string& name) {
  for (const Key& key : table()) {
    if (key.name == name) return &key;
  }
  return nullptr;
}

const Key* key_standing_for(const std::string& section) {
  for (const Key& key : table()) {
    if (key.stands_for_section && section_of(key.name) == section) return &key;
  }
  return nullptr;
}

std::vector<std::string> names_in(const std::string& section) {
  const std::string prefix = section.empty() ? "" : section + ".";
  std::set<std::string> names;
  for (const Key& key : table()) {
    if (!key.name.starts_with(prefix)) continue;
    const std::string rest = key.name.substr(prefix.size());
    names.insert(rest.substr(0, rest.find('.')));
  }
  return {names.begin(), names.end()};
}

void fail_unknown_key(const std::string& name, const std::string& origin) {
  std::vector<std::string> candidates = names_in("");
  for (const Key& key : table()) candidates.push_back(key.name);
  std::string remedy = advice_on_foreign_key(name, true);
  if (remedy.empty()) remedy = did_you_mean(name, candidates);
  if (remedy.empty()) remedy = advice_on_foreign_key(name, false);
  if (remedy.empty()) {
    const std::string section = names_in(section_of(name)).empty() ? "" : section_of(name);
    remedy = fmt::format(" The keys {} are {}.", section.empty() ? "at the top" : "of " + section,
                         join(names_in(section), " and "));
  }
  fail<InputError>("{}: unknown key {}.{}", origin, quote(name), remedy);
}

}  // namespace apps
}  // namespace lockstep
