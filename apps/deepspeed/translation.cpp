#include "apps/deepspeed/translation.hpp"

#include "apps/config/hjson.hpp"
#include "apps/config/numbers.hpp"
#include "apps/config/words.hpp"
#include "lockstep/data/text.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps::deepspeed {
namespace {

using Kind = YamlNode::Kind;

constexpr int64_t kMaxBytes = 1 << 20;
constexpr size_t kMaxUnknownKeys = 100;

/// A scalar for a message.
std::string shown(const std::string& text) {
  return yaml_scalar(text) == text && quote(text).size() == text.size() + 2 ? text : quote(text);
}

std::string value_of(const Config& config, const std::string& key) {
  const std::vector<std::string>& items = config.items(key);
  return items.size() == 1 ? items[0] : "[" + join(items) + "]";
}

std::string read_deepspeed_file(const Config& config, const std::string& file) {
  try {
    return read_text(file, kMaxBytes);
  } catch (const InputError& error) {
    config.reject("deepspeed", fmt::format("that cannot be used:\n{}", error.what()));
  }
}

Field member(const Field& block, const std::string& name) {
  return {(block.name.empty() ? "" : block.name + ".") + shown(name), block.origin};
}

}  // namespace

bool Field::is_true() const {
  if (!has_value()) return false;
  if (const auto word = ValueType::boolean().parse(node->text, "")) return *word == "true";
  if (node->text == "0" || node->text == "1") return node->text == "1";
  reject("must be true or false, in lower case.");
}

std::string Field::text() const {
  if (node->kind != Kind::scalar) reject("must be a single value.");
  return node->text;
}

double Field::number() const {
  if (const auto value = parse_number(node->text)) return *value;
  reject("must be a number, written as in 1000, 0.5 or 5e8.");
}

int64_t Field::integer(int64_t least, int64_t most) const {
  const ValueType type = ValueType::integer(least, most);
  if (const auto value = type.parse(node->text, "")) return std::stoll(*value);
  reject(fmt::format("must be {}.", type.description));
}

std::string Field::describe() const {
  if (!is_present()) return name + " is absent";
  if (node->kind == Kind::scalar) return name + " is " + shown(node->text);
  return name + (is_block() ? " is a block" : " is a list");
}

void Field::reject(const std::string& problem) const {
  fail<InputError>("{}: {}, but {}", origin, describe(), problem);
}

void Field::reject_feature(const std::string& feature, const std::string& remedy) const {
  fail<InputError>("{}: {} asks for {}, which this version does not support. {}", origin,
                   is_block() ? name : describe() + ". That", feature, remedy);
}

Translation::Translation(Config& config, std::string file)
    : config_(config),
      given_(config),
      file_(std::move(file)),
      tree_(parse_hjson(read_deepspeed_file(config, file_), file_)),
      root_{"", file_, &tree_} {}

Field Translation::find(const Field& block, const std::string& name) {
  known_[block.name].insert(name);
  Field field = member(block, name);
  if (!block.has_value()) return field;
  if (!block.is_block()) block.reject("must be a block of keys in braces.");
  const auto& children = block.node->children;
  for (size_t i = 0; i < children.size(); i += 2) {
    if (children[i]->text != name) continue;
    field.origin = fmt::format("{}:{}", file_, children[i]->line);
    field.node = children[i + 1].get();
  }
  return field;
}

void Translation::set(const Field& field, const std::string& key, const std::string& value) {
  if (is_overridden(key)) {
    leave(field, key);
    return;
  }
  const bool replaces = config_.is_set(key);
  config_.set(key, value, fmt::format("{}, {}", field.origin, field.name));
  if (!field.has_value() && !replaces && config_.is_default(key)) return;
  const char* state = field.is_auto() ? " (auto)" : field.is_present() ? "" : " (absent)";
  became_.push_back(fmt::format("{}{} -> {}: {}{}", field.name, state, key, value_of(config_, key),
                                replaces ? " instead" : ""));
}

void Translation::copy_number(const Field& field, const std::string& key,
                              const std::string& preset) {
  if (field.has_value()) {
    set(field, key, spell_number(field.number()));
  } else if (field.is_auto() || preset.empty()) {
    leave(field, key);
  } else {
    set(field, key, preset);
  }
}

void Translation::leave(const Field& field, const std::string& key) {
  if (field.is_auto()) {
    automatic_.push_back(fmt::format("{} ({}: {})", field.name, key, value_of(config_, key)));
  } else if (field.is_present()) {
    notice(field, "is overridden, since " + config_.describe(key));
  }
}

void Translation::skip(const Field& block, std::initializer_list<const char*> names) {
  std::vector<std::string> present;
  for (const char* name : names) {
    if (find(block, name).is_present()) present.emplace_back(name);
  }
  if (present.empty()) return;
  const bool is_group = !block.name.empty() && present.size() > 1;
  skipped_.push_back((block.name.empty() ? "" : block.name + ".") +
                     (is_group ? "{" + join(present) + "}" : join(present)));
}

std::vector<std::pair<Field, std::string>> Translation::unknown_keys(const Field& block) {
  std::vector<std::pair<Field, std::string>> unknown;
  if (!block.is_block()) return unknown;
  const std::set<std::string> known = known_[block.name];
  for (size_t i = 0; i < block.node->children.size(); i += 2) {
    const std::string& name = block.node->children[i]->text;
    if (known.contains(name)) continue;
    if (unknown.size() == kMaxUnknownKeys) {
      fail<InputError>("{}: more than {} keys are unknown. Is this a DeepSpeed config?",
                       block.origin, kMaxUnknownKeys);
    }
    unknown.emplace_back(find(block, name), did_you_mean(name, {known.begin(), known.end()}));
    known_[block.name].erase(name);
  }
  return unknown;
}

void Translation::ignore_unknown_keys(const Field& block) {
  for (const auto& [field, suggestion] : unknown_keys(block)) {
    notice(field, "is ignored, since DeepSpeed has no such key" +
                      (suggestion.empty() ? "" : "." + suggestion));
  }
}

void Translation::refuse_unknown_keys(const Field& block) {
  for (const auto& [field, suggestion] : unknown_keys(block)) {
    const std::set<std::string>& known = known_[block.name];
    fail<InputError>("{}: unknown key {}.{}", field.origin, field.name,
                     suggestion.empty()
                         ? " The keys here are " + join({known.begin(), known.end()}, " and ") + "."
                         : suggestion);
  }
}

void Translation::notice(const Field& field, const std::string& text) {
  notices_.push_back(field.name + " " + text);
}

std::string Translation::report() const {
  std::string text = fmt::format("deepspeed: {}\n", file_);
  for (const std::string& line : became_) text += fmt::format("  {}\n", line);
  if (!automatic_.empty()) text += fmt::format("  auto: {}\n", join(automatic_));
  if (!skipped_.empty()) text += fmt::format("  no meaning here: {}\n", join(skipped_));
  for (const std::string& line : notices_) text += fmt::format("  notice: {}\n", line);
  for (const std::string& line : differences_)
    text += fmt::format("  differs on purpose: {}\n", line);
  return text;
}

}  // namespace lockstep::apps::deepspeed
