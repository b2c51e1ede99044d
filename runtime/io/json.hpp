// JSON from files that may be damaged. Include it in few sources: the library compiles slowly.
#pragma once

#include <nlohmann/json.hpp>

#include "lockstep/runtime/shape.hpp"

namespace lockstep {

/// Throws InputError, which starts with `source`, for bad syntax, a key that appears twice in one
/// object, or nesting deeper than `max_depth`.
nlohmann::json parse_json(std::string_view text, const std::string& source, int max_depth = 32);
/// The same checks, without building the document.
void check_json(std::string_view text, const std::string& source, int max_depth = 32);

/// A value in a document, with the way to it. What is missing or of another type throws InputError
/// that names the source and the place.
class JsonField {
 public:
  JsonField(const nlohmann::json& document, std::string source)
      : value_(&document), source_(std::move(source)) {}

  bool has(const std::string& key) const { return value_->contains(key); }
  JsonField operator[](const std::string& key) const;
  std::vector<std::pair<std::string, JsonField>> members() const;
  /// With a `length`, the list must have it.
  std::vector<JsonField> items(int64_t length = -1) const;

  const std::string& text() const;
  double number() const;
  /// An integer from 0 to `most`.
  int64_t count(int64_t most = INT64_MAX) const;
  /// Sizes whose product, in bytes of any type, cannot overflow.
  Shape shape() const;

  /// `problem` completes a sentence that begins with this field's place.
  [[noreturn]] void reject(const std::string& problem) const;

 private:
  JsonField child(const nlohmann::json& value, const std::string& key) const;

  const nlohmann::json* value_;
  std::string source_;
  std::string place_;
};

}  // namespace lockstep
