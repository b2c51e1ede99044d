// JSON Lines, a JSON list, or objects that span lines. This only finds where each row ends.
#include "data/rows/row_reader.hpp"
#include "data/text/text_stream.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

class JsonRows : public RowReader {
 public:
  explicit JsonRows(const std::string& path) : lines_(path, kMaxRowBytes) {
    constexpr size_t kLookedAt = 1 << 16;
    const bool is_list = skip_over(" \t\n") == '[';
    const std::string_view head = lines_.peek(kLookedAt).substr(0, kLookedAt);
    const size_t end = head.find('\n');
    const size_t last = end == std::string_view::npos ? end : head.find_last_not_of(" \t\n", end);
    spans_lines_ = is_list || (last != std::string_view::npos &&
                               std::string_view("{[,").find(head[last]) != std::string_view::npos);
  }

  std::optional<RawRow> next() override { return spans_lines_ ? next_value() : next_line(); }
  int64_t bytes_read() const override { return lines_.bytes_read(); }

 private:
  /// Returns the byte that follows, or 0 at the end.
  char skip_over(std::string_view bytes) {
    for (std::string_view rest = lines_.peek(1); !rest.empty(); rest = lines_.peek(1)) {
      const size_t count = std::min(rest.find_first_not_of(bytes), rest.size());
      lines_.skip(count);
      if (count < rest.size()) return rest[count];
    }
    return 0;
  }

  std::optional<RawRow> next_line() {
    constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";  // of files that were joined
    while (true) {
      std::string place = lines_.place();
      std::optional<std::string_view> line = lines_.next();
      if (!line) return std::nullopt;
      if (line->starts_with(kByteOrderMark)) line->remove_prefix(kByteOrderMark.size());
      if (line->find_first_not_of(" \t") != std::string_view::npos)
        return RawRow{std::string(*line), std::move(place)};
    }
  }

  std::optional<RawRow> next_value() {
    char first = skip_over(" \t\n,");
    while (first == (is_in_list_ ? ']' : '[')) {
      is_in_list_ = !is_in_list_;
      lines_.skip(1);
      first = skip_over(" \t\n,");
    }
    if (first == 0 && !is_in_list_) return std::nullopt;
    if (first == 0) {
      fail<InputError>("{}: the list has no end, so the file is cut short. Copy it again.",
                       lines_.place());
    }
    if (first != '{') {
      fail<InputError>(R"({}: a row must be an object, such as {{"text": "..."}}.)",
                       lines_.place());
    }
    const size_t length = length_of_object();
    RawRow row{std::string(lines_.peek(length).substr(0, length)), lines_.place()};
    lines_.skip(length);
    return row;
  }

  size_t length_of_object() {
    std::string_view text;
    int64_t depth = 0;
    bool is_in_string = false;
    for (size_t at = 0; at <= kMaxRowBytes; ++at) {
      if (at >= text.size()) text = lines_.peek(at + 1);
      if (at >= text.size()) return text.size();  // the parser says what is missing
      const char byte = text[at];
      if (byte == '\\') ++at;
      if (byte == '"') is_in_string = !is_in_string;
      // No string spans lines, so an open quote is reported where it is.
      if (is_in_string && byte == '\n') return at;
      if (!is_in_string) depth += int{byte == '{'} - int{byte == '}'};
      if (depth == 0) return at + 1;
    }
    fail<InputError>(
        "{}: the row is over the limit of {} bytes. If this object holds all the rows, write them "
        "as a list, as jq .data does.",
        lines_.place(), kMaxRowBytes);
  }

  LineStream lines_;
  bool spans_lines_ = false;
  bool is_in_list_ = false;
};

const RegisterRowFormat json_format({
    .endings = {".jsonl", ".ndjson", ".json"},
    .open = [](const std::string& path, const ColumnNames&) -> std::unique_ptr<RowReader> {
      return std::make_unique<JsonRows>(path);
    },
});

}  // namespace
}  // namespace lockstep
