// The table of config keys. Parsing, overrides, suggestions and config.yaml all follow from it.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

/// The values that a key or an option accepts.
struct ValueType {
  /// Completes "must be": "an integer of at least 1".
  std::string description;
  /// The one spelling of an item ("1000" for "1e3"), or nothing if it is not accepted. `folder` is
  /// what a relative path starts from.
  std::function<std::optional<std::string>(const std::string& item, const std::string& folder)>
      parse;
  /// The fixed words among the values, for suggestions.
  std::vector<std::string> words;
  int64_t min_items = 1;
  int64_t max_items = 1;

  static ValueType integer(int64_t least, int64_t most = INT64_MAX);
  /// From `least` up to, but not including, `below`.
  static ValueType number(double least, double below = std::numeric_limits<double>::infinity());
  static ValueType boolean();
  static ValueType one_of(const std::vector<std::string>& words);
  static ValueType text(const std::string& description = "text");
  /// Becomes absolute.
  static ValueType path();

  /// With a `length` of 0, one item alone or a list of any length.
  ValueType list(int64_t length = 0) const;
};

/// Either type; the first has precedence.
ValueType operator|(const ValueType& first, const ValueType& second);

enum class KeyKind : uint8_t {
  recipe,  // says what is computed
  layout,  // says where and when, and changes no bit of the result
};

struct Key {
  std::string name;  // dotted: "model.width"
  KeyKind kind = KeyKind::recipe;
  ValueType type;
  std::string default_value;  // as on the command line; empty for none
  std::string help;
  /// Values that name a feature which this version lacks. They are refused as such.
  std::vector<std::string> unsupported_values;
  /// Whether `optimizer: sgd` stands for `optimizer: {type: sgd}`.
  bool stands_for_section = false;
  /// Keys that say the same in another way. Giving this one undoes what earlier layers gave those.
  std::vector<std::string> replaces;
  /// If set, an item may be `{path: ITEM, weight: NUMBER}`, and the weights go into this key.
  std::string weights_key;
};

/// Adds keys to the table while the program is loaded. Define one at namespace scope, in the file
/// that reads them.
struct RegisterKeys {
  RegisterKeys(std::initializer_list<Key> keys);
};

/// All keys: the recipe and then the layout, each sorted by name.
const std::vector<Key>& config_keys();

}  // namespace lockstep
