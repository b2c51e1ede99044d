// A DeepSpeed file on its way into a Config. Each key is marked when it is looked up, so that those
// which nobody asked for can be reported.
#pragma once

#include <set>

#include "apps/config/yaml.hpp"
#include "lockstep/apps/config.hpp"

namespace lockstep::apps::deepspeed {

/// A key of the file, which may be absent.
struct Field {
  std::string name;    // dotted
  std::string origin;  // the file, and the line if it is present
  const YamlNode* node = nullptr;

  bool is_present() const { return node != nullptr && node->kind != YamlNode::Kind::null; }
  bool is_block() const { return node != nullptr && node->kind == YamlNode::Kind::map; }
  bool is_auto() const { return is_present() && node->text == "auto"; }
  bool has_value() const { return is_present() && !is_auto(); }

  /// These refuse a value of another type. All but the first two need has_value().
  bool is_true() const;
  bool is_false() const { return has_value() && !is_true(); }
  std::string text() const;
  double number() const;
  int64_t integer(int64_t least, int64_t most = INT64_MAX) const;

  /// "name is value", or the name alone for a block.
  std::string describe() const;
  /// Throws InputError: "ds.json:7: name is value, but " and then `problem`.
  [[noreturn]] void reject(const std::string& problem) const;
  [[noreturn]] void reject_feature(const std::string& feature,
                                   const std::string& remedy = "Remove it.") const;
};

class Translation {
 public:
  Translation(Config& config, std::string file);

  Config& config() { return config_; }
  const Field& root() const { return root_; }

  /// The key `name` of `block`. From now on it counts as known.
  Field find(const Field& block, const std::string& name);
  Field find(const std::string& name) { return find(root_, name); }

  /// Whether the YAML file or the command line sets `key`.
  bool is_overridden(const std::string& key) const { return given_.is_set(key); }

  /// Gives `key` the value for which `field` stands, unless a later layer sets it. If the field is
  /// absent, `value` is DeepSpeed's default.
  void set(const Field& field, const std::string& key, const std::string& value);
  /// The same with the field's own number. "auto" leaves the key alone, and so does an absent field
  /// if there is no `preset`.
  void copy_number(const Field& field, const std::string& key, const std::string& preset = "");
  /// Reports where `key` comes from, if `field` is "auto" or has a value that a later layer beats.
  void leave(const Field& field, const std::string& key);

  /// Lists those of the keys that are present as having no meaning here.
  void skip(const Field& block, std::initializer_list<const char*> names);
  /// Keys of `block` that have not been looked up, with a suggestion or an empty text for each.
  std::vector<std::pair<Field, std::string>> unknown_keys(const Field& block);
  void ignore_unknown_keys(const Field& block);
  void refuse_unknown_keys(const Field& block);

  void explain(const std::string& text) { became_.push_back(text); }
  void notice(const Field& field, const std::string& text);
  void differs(const std::string& text) { differences_.push_back(text); }

  std::string report() const;

 private:
  Config& config_;
  const Config given_;  // as it was before
  std::string file_;
  YamlNode tree_;
  Field root_;
  std::map<std::string, std::set<std::string>> known_;  // by the block's name

  std::vector<std::string> became_;
  std::vector<std::string> automatic_;
  std::vector<std::string> skipped_;
  std::vector<std::string> notices_;
  std::vector<std::string> differences_;
};

// The parts of the file, in the order in which they are read.
void refuse_missing_features(Translation& file);
void read_batch(Translation& file, int ranks);
void read_optimizer(Translation& file);
void read_scheduler(Translation& file);
void read_precision(Translation& file);
void read_zero(Translation& file);

}  // namespace lockstep::apps::deepspeed
