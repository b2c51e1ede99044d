#include "apps/compare/log_table.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/json.hpp"

namespace lockstep::apps {
namespace {

using Json = nlohmann::json;

/// Python writes NaN and Infinity bare, which is no JSON. This puts them in quotes.
std::string quote_non_finite(std::string_view text) {
  std::string result;
  bool in_string = false;
  while (!text.empty()) {
    size_t length = in_string && text[0] == '\\' ? 2 : 1;
    in_string ^= text[0] == '"';
    bool is_bare = false;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (in_string || text[0] != word[0] || !text.starts_with(word)) continue;
      is_bare = true;
      length = word.size();
    }
    const std::string_view piece = text.substr(0, length);
    if (is_bare) result += '"';
    result += piece;
    if (is_bare) result += '"';
    text.remove_prefix(piece.size());
  }
  return result;
}

void add_cells(const Json& value, const std::string& name, LogTable& table) {
  if (value.is_object()) {
    for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) {
      add_cells(member, name.empty() ? key : name + "/" + key, table);
    }
  } else if (value.is_string()) {
    table.set(name, std::string(trim(value.get_ref<const std::string&>())));
  } else {
    table.set(name, value.dump());
  }
}

void add_row(const Json& row, int64_t place, LogTable& table) {
  table.places.push_back(place);
  if (row.is_object()) return add_cells(row, "", table);
  // TensorBoard's download holds the time in seconds since 1970, the step and the value.
  constexpr double kYear2001 = 1e9;
  if (!row.is_array() || row.size() != 3 || !row[0].is_number() || row[0] < kYear2001) {
    table.reject(table.places.size() - 1,
                 R"(each entry must be an object, such as {"step": 1, "loss": 4.2}.)");
  }
  add_cells(row[1], "Step", table);
  add_cells(row[2], "Value", table);
}

void parse_lines(std::string_view text, LogTable& table) {
  for (int64_t number = 1; !text.empty(); ++number) {
    const size_t end = text.find('\n');
    const std::string_view line = trim(text.substr(0, end));
    text.remove_prefix(end == std::string_view::npos ? text.size() : end + 1);
    if (line.empty()) continue;
    if (end == std::string_view::npos && !Json::accept(line)) {
      table.notes.emplace_back("its last line is not whole, and left out");
    } else {
      add_row(parse_json(line, fmt::format("{}:{}", table.file, number)), number, table);
    }
  }
}

/// Such as {"step": [1, 2], "loss": [4.2, 4.1]}.
void add_lists(const Json& document, LogTable& table) {
  std::map<std::string, const Json*> lists;
  for (const auto& [name, list] : document.get_ref<const Json::object_t&>()) {
    if (list.is_array() && meaning_of(name, table.loss_column)) lists[name] = &list;
  }
  if (lists.empty()) return add_row(document, 1, table);
  const auto& [first_name, first] = *lists.begin();
  for (const auto& [name, list] : lists) {
    if (list->size() == first->size()) continue;
    fail<InputError>("{}: {} has {} values, but {} has {}. Give each one value a step.", table.file,
                     first_name, first->size(), name, list->size());
  }
  for (size_t row = 0; row < first->size(); ++row) {
    table.places.push_back(static_cast<int64_t>(row) + 1);
    for (const auto& [name, list] : lists) add_cells((*list)[row], name, table);
  }
}

}  // namespace

void parse_json_log(std::string_view text, LogTable& table) {
  const std::string valid = quote_non_finite(text);
  const std::string_view content = trim(valid);
  const size_t first_end = content.find('\n');
  if (first_end != std::string_view::npos && Json::accept(content.substr(0, first_end))) {
    return parse_lines(valid, table);
  }
  table.places_are_lines = false;
  const Json document = parse_json(valid, table.file);
  table.losses_are_means = document.contains("log_history");
  const Json& rows = table.losses_are_means ? document["log_history"] : document;
  if (rows.is_object()) return add_lists(rows, table);
  for (const Json& row : rows) add_row(row, std::ssize(table.places) + 1, table);
}

}  // namespace lockstep::apps
