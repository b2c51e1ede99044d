#pragma once

#include <map>
#include <string>
#include <vector>

#include "lockstep/apps/keys.hpp"

namespace lockstep {
namespace apps {
class Blame;
}

/// The value of every key, and where it came from. Later layers win over earlier ones. Bad input
/// throws InputError with the file, the line and the remedy.
class Config {
 public:
  /// The defaults.
  Config();
  /// The defaults, then a YAML file unless its name is empty, then KEY=VALUE overrides.
  explicit Config(const std::string& file, const std::vector<std::string>& overrides = {});

  /// Adds a layer. Paths in a file start from that file's folder; others from the working one.
  void read_file(const std::string& file);
  void set(const std::string& key, const std::string& value,
           const std::string& origin = "command line");

  /// Replaces a word such as `auto` by what it turned out to be, and keeps the origin.
  void resolve(const std::string& key, const std::string& value);

  /// Reading a key that has no value throws InputError.
  const std::vector<std::string>& items(const std::string& key) const;
  const std::string& text(const std::string& key) const;
  int64_t integer(const std::string& key) const;
  double number(const std::string& key) const;
  std::vector<double> numbers(const std::string& key) const;
  bool boolean(const std::string& key) const { return text(key) == "true"; }

  bool has_value(const std::string& key) const { return !setting(key).items.empty(); }
  bool is(const std::string& key, const std::string& word) const;
  bool is_number(const std::string& key) const;
  /// Whether a layer above the defaults names the key, and whether it has its default value.
  bool is_set(const std::string& key) const;
  bool is_default(const std::string& key) const;
  /// Whether anything has asked for the key's value.
  bool was_read(const std::string& key) const { return setting(key).was_read; }

  /// Such as "model.heads is 5 (tiny.yaml:7)".
  std::string describe(const std::string& key) const;
  /// Throws InputError: "tiny.yaml:7: model.heads is 5, but " and then `problem`, which should end
  /// with the remedy.
  [[noreturn]] void reject(const std::string& key, const std::string& problem) const;

  /// Every key that has a value. Reading it back, from any folder, gives the same values.
  std::string to_yaml() const;
  /// The recipe's keys and values, without paths: a file counts by its content, not by its place.
  std::map<std::string, std::string> recipe() const;

 private:
  struct Setting {
    std::vector<std::string> items;
    std::string origin;  // empty for a default
    mutable bool was_read = false;
  };
  class Layer;
  friend class apps::Blame;

  const Setting& setting(const std::string& key) const;
  std::string start_of_rejection(const std::string& key) const;

  std::map<std::string, Setting> settings_;
  std::string file_;  // the last one read
};

}  // namespace lockstep
