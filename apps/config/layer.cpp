// How files and overrides become settings.
#include <filesystem>

#include "apps/config/key_table.hpp"
#include "apps/config/words.hpp"
#include "apps/config/yaml.hpp"
#include "lockstep/apps/config.hpp"
#include "lockstep/data/text.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

using apps::YamlNode;
using Kind = YamlNode::Kind;

namespace {

void refuse_deepspeed_config(const YamlNode& root, const std::string& file) {
  for (size_t i = 0; i < root.children.size(); i += 2) {
    const YamlNode& name = *root.children[i];
    for (const char* theirs :
         {"train_batch_size", "train_micro_batch_size_per_gpu", "zero_optimization"}) {
      if (name.text != theirs || apps::find_key(theirs) != nullptr) continue;
      fail<InputError>(
          "{}:{}: {} is DeepSpeed's key. Keep its config in a file of its own, and name that in "
          "Lockstep's, as in `deepspeed: ds_config.json`.",
          file, name.line, theirs);
    }
  }
}

}  // namespace

/// One file or one override, checked against the table of keys and written into a Config.
class Config::Layer {
 public:
  /// `source` is a file, whose lines then join it in origins, or just a description.
  Layer(Config& config, std::string source, bool is_file)
      : config_(config), source_(std::move(source)), is_file_(is_file) {}

  void read_section(const std::string& prefix, const YamlNode& map) {
    for (size_t i = 0; i < map.children.size(); i += 2) {
      const YamlNode& name = *map.children[i];
      const std::string origin = origin_of(name);
      if (name.kind != Kind::scalar) fail<InputError>("{}: a key must be a plain word.", origin);
      if (name.text == "<<") {
        fail<InputError>("{}: merging with << is not supported. Write the keys out.", origin);
      }
      if (name.text.find_first_of(":=") != std::string::npos) {
        fail<InputError>("{}: {} is no key. Write `key: value`, with a space after the colon.",
                         origin, apps::quote(name.text));
      }
      read(prefix + name.text, *map.children[i + 1], origin);
    }
  }

  void read(const std::string& name, const YamlNode& value, const std::string& origin) {
    const auto [first, is_new] = seen_.emplace(name, origin);
    if (!is_new) {
      fail<InputError>("{}: duplicate key {}, first given at {}. Keep one of the two.", origin,
                       name, first->second);
    }
    if (const Key* key = apps::find_key(name)) {
      const YamlNode items =
          key->weights_key.empty() ? value : without_weights(*key, value, origin);
      config_.settings_[name] = {parse(*key, items, origin), origin};
      for (const std::string& other : key->replaces) undo(other, origin);
    } else if (name.empty() || apps::names_in(name).empty()) {
      apps::fail_unknown_key(name, origin);
    } else if (value.kind == Kind::map || value.kind == Kind::null) {
      read_section(name + ".", value);
    } else if (const Key* main_key = apps::key_standing_for(name)) {
      read(main_key->name, value, origin);
    } else {
      fail<InputError>("{}: {} is a section and takes no value itself. Its keys are {}.", origin,
                       name, apps::join(apps::names_in(name), " and "));
    }
  }

 private:
  std::string origin_of(const YamlNode& node) const {
    return is_file_ ? fmt::format("{}:{}", source_, node.line) : source_;
  }

  void undo(const std::string& name, const std::string& origin) {
    // All overrides count as one layer, and what the program itself sets is none.
    const bool is_users = is_file_ || origin == "command line";
    if (is_users && !seen_.contains(name) && config_.settings_[name].origin != origin)
      config_.settings_[name] = Config().settings_[name];
  }

  /// Sets the weights, and returns the list of the paths.
  YamlNode without_weights(const Key& key, const YamlNode& value, const std::string& origin) {
    if (value.kind != Kind::list && value.kind != Kind::map) return value;
    YamlNode paths{Kind::list, value.line};
    YamlNode weights{Kind::list, value.line};
    bool has_weights = false;
    for (const auto& item : value.kind == Kind::list
                                ? value.children
                                : std::vector{std::make_shared<const YamlNode>(value)}) {
      std::map<std::string, std::shared_ptr<const YamlNode>> fields;
      for (size_t i = 0; item->kind == Kind::map && i < item->children.size(); i += 2) {
        const std::string& field = item->children[i]->text;
        if ((field == "path" || field == "weight") &&
            fields.emplace(field, item->children[i + 1]).second)
          continue;
        fail<InputError>("{}: an item of {} has {}, but takes one path and one weight.{}",
                         origin_of(*item), key.name, apps::quote(field),
                         apps::did_you_mean(field, {"path", "weight"}));
      }
      if (item->kind == Kind::map && !fields.contains("path"))
        fail<InputError>("{}: an item of {} has no path. Add it.", origin_of(*item), key.name);
      has_weights |= fields.contains("weight");
      fields.emplace("weight",
                     std::make_shared<const YamlNode>(YamlNode{Kind::scalar, item->line, "1"}));
      paths.children.push_back(fields.contains("path") ? fields.at("path") : item);
      weights.children.push_back(fields.at("weight"));
    }
    if (has_weights) read(key.weights_key, weights, origin);
    return paths;
  }

  std::vector<std::string> parse(const Key& key, const YamlNode& value,
                                 const std::string& origin) const {
    const bool is_list = value.kind == Kind::list;
    const int64_t count = is_list ? std::ssize(value.children) : 1;
    if (count < key.type.min_items || count > key.type.max_items) refuse(key, value, origin);
    if (!is_list) return {parse_item(key, value, origin)};
    std::vector<std::string> items;
    for (const auto& item : value.children) items.push_back(parse_item(key, *item, origin));
    return items;
  }

  std::string parse_item(const Key& key, const YamlNode& item, const std::string& origin) const {
    if (item.kind != Kind::scalar) refuse(key, item, origin);
    const std::string folder = is_file_ ? std::filesystem::path(source_).parent_path() : "";
    if (auto parsed = key.type.parse(item.text, folder)) return *parsed;
    refuse(key, item, origin);
  }

  [[noreturn]] static void refuse(const Key& key, const YamlNode& value,
                                  const std::string& origin) {
    const std::string kFound[] = {"empty", apps::quote(value.text),
                                  fmt::format("a list of {}", value.children.size()), "a section"};
    const bool is_scalar = value.kind == Kind::scalar;
    fail<InputError>("{}: {} is {}, but must be {}.{}", origin, key.name,
                     kFound[static_cast<int>(value.kind)], key.type.description,
                     is_scalar ? apps::did_you_mean(value.text, key.type.words) : "");
  }

  Config& config_;
  std::string source_;
  bool is_file_;
  std::map<std::string, std::string> seen_;  // the origins, by name
};

void Config::read_file(const std::string& file) {
  constexpr int64_t kMaxBytes = 1 << 20;
  const YamlNode root = apps::parse_yaml(read_text(file, kMaxBytes), file);
  if (root.kind != Kind::map && root.kind != Kind::null) {
    fail<InputError>("{}:{}: this is no config. Write lines such as `steps: 1000`.", file,
                     root.line);
  }
  refuse_deepspeed_config(root, file);
  Layer(*this, file, true).read_section("", root);
  file_ = file;
}

void Config::set(const std::string& key, const std::string& value, const std::string& origin) {
  // Outside brackets a value is taken as typed, so that a path may hold any character.
  const bool is_flow = value.starts_with('[') || value.starts_with('{');
  const YamlNode node = is_flow ? apps::parse_yaml(value, fmt::format("{}, {}", origin, key))
                                : YamlNode{Kind::scalar, 1, value};
  Layer(*this, origin, false).read(key, node, origin);
}

}  // namespace lockstep
