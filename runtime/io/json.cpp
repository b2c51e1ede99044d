#include "runtime/io/json.hpp"

#include <set>
#include <utility>

#include "runtime/fail.hpp"

namespace lockstep {
namespace {

using Json = nlohmann::json;

// Text from the file, safe to print.
std::string excerpt(const std::string& text) {
  constexpr size_t kMaxLength = 200;
  std::string shown = text.substr(0, kMaxLength);
  for (char& c : shown) c = static_cast<unsigned char>(c) < ' ' ? '?' : c;
  return text.size() > kMaxLength ? shown + "..." : shown;
}

// A pass that builds nothing. The library's own callback takes quadratic time in wide objects.
class Checker final : public nlohmann::json_sax<Json> {
 public:
  Checker(const std::string& source, int max_depth) : source_(source), max_depth_(max_depth) {}

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(int64_t) override { return true; }
  bool number_unsigned(uint64_t) override { return true; }
  bool number_float(double, const std::string&) override { return true; }
  bool string(std::string&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_object(size_t) override { return enter(); }
  bool start_array(size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string& name) override {
    if (keys_.back().insert(name).second) return true;
    fail<InputError>("{}: the key '{}' appears twice.", source_, excerpt(name));
  }
  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    const std::string message = error.what();
    fail<InputError>("{} is no valid JSON: {}.", source_,
                     excerpt(message.substr(message.find(' ') + 1)));
  }

 private:
  bool enter() {
    if (std::ssize(keys_) == max_depth_) {
      fail<InputError>("{} is nested more than {} deep.", source_, max_depth_);
    }
    keys_.emplace_back();
    return true;
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }

  const std::string& source_;
  int max_depth_;
  std::vector<std::set<std::string>> keys_;  // of each open object
};

}  // namespace

void check_json(std::string_view text, const std::string& source, int max_depth) {
  Checker checker(source, max_depth);
  Json::sax_parse(text, static_cast<nlohmann::json_sax<Json>*>(&checker));
}

Json parse_json(std::string_view text, const std::string& source, int max_depth) {
  check_json(text, source, max_depth);
  return Json::parse(text);
}

JsonField JsonField::child(const Json& value, const std::string& key) const {
  JsonField field(value, source_);
  field.place_ = place_.empty() ? excerpt(key) : place_ + " > " + excerpt(key);
  return field;
}

JsonField JsonField::operator[](const std::string& key) const {
  if (!has(key)) reject(fmt::format("has no '{}'", key));
  return child(value_->at(key), key);
}

std::vector<std::pair<std::string, JsonField>> JsonField::members() const {
  if (!value_->is_object()) reject("must be an object");
  std::vector<std::pair<std::string, JsonField>> members;
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, child(value, key));
  }
  return members;
}

std::vector<JsonField> JsonField::items(int64_t length) const {
  if (!value_->is_array()) reject("must be a list");
  if (length >= 0 && std::ssize(*value_) != length) {
    reject(fmt::format("must have {} items, not {}", length, value_->size()));
  }
  std::vector<JsonField> items;
  for (const Json& item : *value_) items.push_back(child(item, std::to_string(items.size())));
  return items;
}

const std::string& JsonField::text() const {
  if (!value_->is_string()) reject("must be a string");
  return value_->get_ref<const std::string&>();
}

double JsonField::number() const {
  if (!value_->is_number()) reject("must be a number");
  return value_->get<double>();
}

int64_t JsonField::count(int64_t most) const {
  if (!value_->is_number_unsigned() || std::cmp_greater(value_->get<uint64_t>(), most)) {
    reject(fmt::format("must be an integer from 0 to {}, not {}", most,
                       value_->is_number() ? value_->dump() : value_->type_name()));
  }
  return value_->get<int64_t>();
}

Shape JsonField::shape() const {
  if (value_->is_array() && value_->size() > Shape::kMaxDims) {
    reject(fmt::format("has {} axes, but at most {} work", value_->size(), Shape::kMaxDims));
  }
  Shape shape;
  int64_t room = INT64_MAX / 16;
  for (const JsonField& item : items()) {
    shape.push_back(item.count());
    room /= std::max<int64_t>(shape[-1], 1);
  }
  if (room == 0) reject(fmt::format("is {}, whose size overflows", shape));
  return shape;
}

void JsonField::reject(const std::string& problem) const {
  fail<InputError>("{}: {} {}.", source_, place_.empty() ? "the document" : place_, problem);
}

}  // namespace lockstep
