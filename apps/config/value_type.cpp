#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "apps/config/numbers.hpp"
#include "apps/config/words.hpp"
#include "lockstep/apps/keys.hpp"

namespace lockstep {
namespace {

using Parsed = std::optional<std::string>;

bool contains(const std::vector<std::string>& words, const std::string& word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

}  // namespace

ValueType ValueType::integer(int64_t least, int64_t most) {
  return {most == INT64_MAX ? fmt::format("an integer of at least {}", least)
                            : fmt::format("an integer from {} to {}", least, most),
          [=](const std::string& item, const std::string&) -> Parsed {
            const auto value = apps::parse_integer(item);
            if (!value || *value < least || *value > most) return std::nullopt;
            return std::to_string(*value);
          }};
}

ValueType ValueType::number(double least, double below) {
  return {fmt::format("a number of at least {}", least) +
              (std::isinf(below) ? "" : fmt::format(" and below {}", below)),
          [=](const std::string& item, const std::string&) -> Parsed {
            const auto value = apps::parse_number(item);
            if (!value || *value < least || *value >= below) return std::nullopt;
            return apps::spell_number(*value);
          }};
}

ValueType ValueType::boolean() {
  return {"true or false",
          [](const std::string& item, const std::string&) -> Parsed {
            if (contains({"true", "True", "TRUE", "yes", "on"}, item)) return "true";
            if (contains({"false", "False", "FALSE", "no", "off"}, item)) return "false";
            return std::nullopt;
          },
          {"true", "false"}};
}

ValueType ValueType::one_of(const std::vector<std::string>& words) {
  return {apps::join(words, " or "),
          [words](const std::string& item, const std::string&) {
            return contains(words, item) ? Parsed(item) : std::nullopt;
          },
          words};
}

ValueType ValueType::text(const std::string& description) {
  return {description, [](const std::string& item, const std::string&) { return Parsed(item); }};
}

ValueType ValueType::path() {
  return {"a path", [](const std::string& item, const std::string& folder) -> Parsed {
            namespace fs = std::filesystem;
            if (item.empty()) return std::nullopt;
            // No shell expands the tilde in a file, and not every shell does after KEY=.
            const char* home = std::getenv("HOME");
            if (item.starts_with("~/") && home != nullptr) return home + item.substr(1);
            const fs::path path = fs::absolute(fs::path(folder) / item);
            // Only the file system knows where ".." leads from a linked folder.
            std::error_code error;
            const fs::path parent = fs::canonical(path.parent_path(), error);
            return (error ? path : parent / path.filename()).string();
          }};
}

ValueType ValueType::list(int64_t length) const {
  ValueType type = *this;
  type.description =
      length == 0 ? description + ", or a list of these"
                  : fmt::format("a list of {} items in brackets, each {}", length, description);
  type.min_items = std::max<int64_t>(length, 1);
  type.max_items = length == 0 ? INT64_MAX : length;
  return type;
}

ValueType operator|(const ValueType& first, const ValueType& second) {
  ValueType type{
      first.description + ", or " + second.description,
      [a = first.parse, b = second.parse](const std::string& item, const std::string& folder) {
        const Parsed parsed = a(item, folder);
        return parsed ? parsed : b(item, folder);
      },
      first.words, std::min(first.min_items, second.min_items),
      std::max(first.max_items, second.max_items)};
  type.words.insert(type.words.end(), second.words.begin(), second.words.end());
  return type;
}

}  // namespace lockstep
