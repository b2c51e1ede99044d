// Tables with a header, as spreadsheets and pandas write them.
#include <csv.h>

#include <set>
#include <utility>

#include "data/rows/row_forms.hpp"
#include "data/text/names.hpp"
#include "data/text/text_stream.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/json.hpp"

namespace lockstep {
namespace {

using Cells = std::vector<std::string>;

struct Dialect {
  char separator = ',';
  bool has_padding = false;  // spaces after a separator belong to no cell
};

/// One record, line by line.
class RecordParser {
 public:
  RecordParser(const Dialect& dialect, bool has_quotes) {
    csv_init(&parser_, CSV_STRICT);
    csv_set_delim(&parser_, dialect.separator);
    if (!has_quotes) csv_set_quote(&parser_, '\0');
    csv_set_space_func(
        &parser_, dialect.has_padding ? +[](unsigned char c) { return int{c == ' '}; }
                                      : +[](unsigned char) { return 0; });
  }
  ~RecordParser() { csv_free(&parser_); }
  RecordParser(const RecordParser&) = delete;
  RecordParser& operator=(const RecordParser&) = delete;

  /// False for a quote in the wrong place.
  bool add(std::string_view line) {
    csv_set_blk_size(&parser_, csv_get_buffer_size(&parser_) + line.size() + 2);
    return feed(line) && feed("\n");
  }

  Cells cells;
  bool is_complete = false;

 private:
  bool feed(std::string_view text) {
    const auto on_cell = [](void* bytes, size_t size, void* self) {
      static_cast<RecordParser*>(self)->cells.emplace_back(static_cast<const char*>(bytes), size);
    };
    const auto on_end = [](int, void* self) {
      static_cast<RecordParser*>(self)->is_complete = true;
    };
    return text.empty() ||
           csv_parse(&parser_, text.data(), text.size(), on_cell, on_end, this) == text.size();
  }

  csv_parser parser_{};
};

/// A quote within a cell that starts without one is just a letter.
bool has_quoted_cell(std::string_view line, const Dialect& dialect) {
  for (size_t at = line.find('"'); at != std::string_view::npos; at = line.find('"', at + 1)) {
    size_t start = at;
    while (dialect.has_padding && start > 0 && line[start - 1] == ' ') --start;
    if (start == 0 || line[start - 1] == dialect.separator) return true;
  }
  return false;
}

/// Empty unless the line is a whole record.
Cells cells_of_line(std::string_view line, const Dialect& dialect, bool has_quotes) {
  RecordParser parser(dialect, has_quotes);
  return parser.add(line) && parser.is_complete ? parser.cells : Cells();
}

bool is_blank_cell(const std::string& cell) {
  return cell.find_first_not_of(" \t") == std::string::npos;
}

size_t count_filled(const Cells& cells) {
  return cells.size() - std::ranges::count_if(cells, is_blank_cell);
}

bool has_padding(std::string_view header, char separator) {
  bool is_quoted = false;
  for (size_t i = 0; i + 1 < header.size(); ++i) {
    is_quoted ^= header[i] == '"';
    if (!is_quoted && header[i] == separator && header[i + 1] == ' ') return true;
  }
  return false;
}

class CsvRows : public RowReader {
 public:
  CsvRows(const std::string& path, const ColumnNames& columns) : lines_(path, kMaxRowBytes) {
    find_header(path, columns);
    std::set<std::string> seen;
    for (const std::string& name : names_) {
      if (is_blank_cell(name) || seen.insert(name).second) continue;
      fail<InputError>("{} has two columns named {:?}. Rename or remove one.", path, name);
    }
  }

  std::optional<RawRow> next() override {
    while (true) {
      std::string place = lines_.place();
      const std::optional<std::string_view> line = lines_.next();
      if (!line) return std::nullopt;
      if (line->empty()) continue;
      Cells cells = read_record(*line, place);
      if (std::ranges::all_of(cells, is_blank_cell) || cells == names_) continue;
      while (cells.size() > named_columns_ && is_blank_cell(cells.back())) cells.pop_back();
      if (cells.size() != named_columns_) {
        fail<InputError>(
            "{}: this row has {} cells, but the header has {}. Put quotes around a cell that holds "
            "the separator or a line break.",
            place, cells.size(), named_columns_);
      }
      nlohmann::json row = nlohmann::json::object();
      for (size_t i = 0; i < cells.size(); ++i) {
        const bool has_name = !is_blank_cell(names_[i]);
        if (!has_name && i == 0) continue;  // the index, as pandas writes it
        row[has_name ? names_[i] : fmt::format("number {}", i + 1)] = std::move(cells[i]);
      }
      return RawRow{row.dump(), std::move(place)};
    }
  }

  int64_t bytes_read() const override { return lines_.bytes_read(); }

 private:
  /// Of the first lines under each separator, the one that names the most columns that are read.
  void find_header(const std::string& path, const ColumnNames& columns) {
    constexpr size_t kLookedAt = 1 << 16;
    constexpr int kMostLines = 50;
    const std::string_view head = lines_.peek(kLookedAt).substr(0, kLookedAt);
    std::pair<size_t, size_t> best;  // the known names, and for the first line all names
    size_t header_start = 0;
    size_t header_end = 0;
    size_t start = head.find_first_not_of('\n');
    const std::string_view first_line =
        start < head.size() ? head.substr(start, head.find('\n', start) - start) : "";
    for (int number = 0; number < kMostLines && start < head.size(); ++number) {
      const std::string_view line = head.substr(start, head.find('\n', start) - start);
      for (const char separator : std::string_view(ending_of(path) == ".tsv" ? "\t,;|" : ",\t;|")) {
        const Dialect dialect{separator, has_padding(line, separator)};
        Cells names = cells_of_line(line, dialect, true);
        std::set<std::string> known;
        for (const std::string& name : names) {
          if (is_form_column(name, columns)) known.insert(plain_name(name));
        }
        // Without a form, a row of data that happens to hold such a word is no header.
        if (!makes_form(known, columns)) known.clear();
        // Nor is one that has one such word, under a line as wide as itself.
        const size_t above = count_filled(cells_of_line(first_line, dialect, true));
        if (number > 0 && known.size() < 2 && above > 1 && above >= count_filled(names))
          known.clear();
        const std::pair score(known.size(), number == 0 ? names.size() : 0);
        if (score <= best) continue;
        best = score;
        names_ = std::move(names);
        dialect_ = dialect;
        header_start = start;
        header_end = start + line.size() + 1;
      }
      if (best.first > 0) break;
      start += line.size() + 1;
    }
    if (best.first == 0 && !head.empty()) {
      fail<InputError>("{} is a CSV file whose header makes no known form. {}", path,
                       advice_on_columns(names_));
    }
    if (head.substr(0, header_start).find_first_not_of("\n \t,;") != std::string_view::npos) {
      notes = fmt::format("note: {}: what stands above the header is not read\n", path);
    }
    named_columns_ =
        std::ranges::find_if_not(names_.rbegin(), names_.rend(), is_blank_cell).base() -
        names_.begin();
    lines_.skip(header_end);
  }

  bool looks_like_row(std::string_view line) const {
    return dialect_.separator == '\t' && named_columns_ > 1 &&
           std::cmp_equal(std::ranges::count(line, '\t') + 1, named_columns_);
  }

  Cells read_record(std::string_view first_line, const std::string& place) {
    if (!has_quoted_cell(first_line, dialect_)) return cells_of_line(first_line, dialect_, false);
    RecordParser parser(dialect_, true);
    bool is_right = parser.add(first_line);
    // Many files with tabs are written without any quoting.
    if (dialect_.separator == '\t' && !is_right) return cells_of_line(first_line, dialect_, false);
    for (size_t bytes = first_line.size(); is_right && !parser.is_complete;) {
      const std::optional<std::string_view> line = lines_.next();
      if (!line || (bytes += line->size() + 1) > kMaxRowBytes) {
        fail<InputError>("{}: a quote is not closed{}. Close it.", place,
                         line ? fmt::format(" within the limit of {} bytes", kMaxRowBytes) : "");
      }
      is_right = parser.add(*line);
      if (!parser.is_complete || !looks_like_row(first_line) || !looks_like_row(*line) ||
          std::exchange(doubts_quotes_, true))
        continue;
      notes += fmt::format(
          "warning: {}: a quoted cell spans lines that each look like a row. If the quote is just "
          "a letter, save the file with quoting\n",
          place);
    }
    if (is_right) return std::move(parser.cells);
    fail<InputError>(
        R"({}: a quote is in the wrong place. Put its cell in quotes, and write it twice: "a ""b""".)",
        place);
  }

  LineStream lines_;
  Dialect dialect_;
  Cells names_;
  bool doubts_quotes_ = false;
  size_t named_columns_ = 0;  // up to the last that has a name
};

const RegisterRowFormat csv_format({
    .endings = {".csv", ".tsv"},
    .open = [](const std::string& path, const ColumnNames& columns) -> std::unique_ptr<RowReader> {
      return std::make_unique<CsvRows>(path, columns);
    },
    .was_text = true,
});

}  // namespace
}  // namespace lockstep
