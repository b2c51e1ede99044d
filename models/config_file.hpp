#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

namespace lockstep {

/// A JSON object such as config.json. A key that is null counts as missing. What is missing and has
/// no default, or is of another type, throws InputError with the file and the key.
class ConfigFile {
 public:
  using Value = std::variant<std::nullptr_t, bool, int64_t, double, std::string,
                             std::vector<std::string>, std::vector<int64_t>>;

  /// Empty. `source` names it in errors.
  explicit ConfigFile(std::string source);
  ConfigFile() : ConfigFile("the model's config") {}
  static ConfigFile read(const std::string& path);
  static ConfigFile parse(const std::string& text, const std::string& source);

  bool has(const std::string& key) const;
  bool is_null(const std::string& key) const;
  std::vector<std::string> keys() const;

  int64_t integer(const std::string& key, std::optional<int64_t> otherwise = {}) const;
  double number(const std::string& key, std::optional<double> otherwise = {}) const;
  bool flag(const std::string& key, bool otherwise) const;
  std::string text(const std::string& key, const std::optional<std::string>& otherwise = {}) const;
  /// These are empty if the key is missing.
  std::vector<std::string> texts(const std::string& key) const;
  std::vector<double> numbers(const std::string& key) const;
  /// Of one integer, or a list of them.
  std::vector<int64_t> integers(const std::string& key) const;
  ConfigFile section(const std::string& key) const;

  /// Refuses an option that would be computed wrongly: a key that has none of these values.
  void require(const std::string& key, const std::vector<Value>& supported) const;
  /// "FILE: KEY is VALUE, but " and then `problem`.
  [[noreturn]] void reject(const std::string& key, const std::string& problem) const;

  void set(const std::string& key, const Value& value);
  void erase(const std::string& key);
  void set_section(const std::string& key, const ConfigFile& section);

  /// Adds the keys of `more` that are not there at all.
  void fill_from(const ConfigFile& more);

  /// From now on this file and its copies remember which keys are asked for.
  void track_reading() { asked_ = std::make_shared<std::set<std::string>>(); }
  /// Only the keys that were asked for.
  ConfigFile read_part() const;
  /// The others, but for those that are null, false or empty.
  std::vector<std::string> unread_keys() const;

  const std::string& source() const { return source_; }
  /// With sorted keys.
  std::string dump() const;

 private:
  struct Json;

  /// Copies share it until one of them changes.
  Json& own_json();

  std::shared_ptr<Json> json_;
  std::string source_;
  std::shared_ptr<std::set<std::string>> asked_;
};

}  // namespace lockstep
