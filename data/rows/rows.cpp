#include "data/rows/rows.hpp"

#include "lockstep/data/text.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/json.hpp"

namespace lockstep {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxRowBytes = 16 << 20;
constexpr const char* kForms =
    R"(A row is {"text": ...}, {"prompt": ..., "completion": ...} or )"
    R"({"messages": [{"role": ..., "content": ...}, ...]}, on one line.)";

/// Tables that hold rows of several forms write null for what a row lacks.
bool has(const Json& object, const char* key) {
  return object.contains(key) && !object.at(key).is_null();
}

[[noreturn]] void refuse_keys(const Json& row, const std::string& place, const char* problem) {
  std::string keys;
  for (const auto& [key, value] : row.items())
    keys += (keys.empty() ? "" : ", ") + Json(key).dump();
  fail<InputError>("{}: the keys {{{:.200}}} make {}.", place, keys, problem);
}

Row read_row(std::string_view line, const std::string& place) {
  if (line.size() > kMaxRowBytes) {
    fail<InputError>("{}: the row has {} bytes, over the limit of {}.", place, line.size(),
                     kMaxRowBytes);
  }
  const Json row = parse_json(line, place);
  const JsonField field(row, place);
  if (!row.is_object()) fail<InputError>("{}: the row is a JSON {}.", place, row.type_name());
  const int forms = int{has(row, "text")} + int{has(row, "completion")} + int{has(row, "messages")};
  if (forms != 1) refuse_keys(row, place, forms == 0 ? "no known form" : "more than one form");
  if (has(row, "completion")) return {field["prompt"].text(), field["completion"].text()};
  if (has(row, "text")) return {.answer = field["text"].text()};
  try {
    return {.chat = read_conversation(line)};
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", place, error.what());
  }
}

}  // namespace

void for_each_row(const std::string& path, const std::function<void(const Row&)>& visit) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";  // of files that were joined
  const std::string text = read_text(path);
  if (const size_t first = text.find_first_not_of(" \t\n");
      first < text.size() && text[first] == '[') {
    fail<InputError>(
        "{} starts a JSON list, but must have one row a line. Convert it: jq -c '.[]'\n{}", path,
        kForms);
  }
  int64_t number = 0;
  for (size_t start = 0; start < text.size();) {
    std::string_view line = std::string_view(text).substr(start, text.find('\n', start) - start);
    start += line.size() + 1;
    ++number;
    if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;

    const std::string place = fmt::format("{}:{}", path, number);
    Row row;
    try {
      row = read_row(line, place);
    } catch (const InputError& error) {
      fail<InputError>("{}\n{}", error.what(), kForms);
    }
    try {
      visit(row);
    } catch (const InputError& error) {
      fail<InputError>("{}: {}", place, error.what());
    }
  }
}

}  // namespace lockstep
