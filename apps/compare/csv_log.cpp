// Tables with any common separator, and perhaps with a title, comments and empty rows.
#include <algorithm>
#include <set>

#include "apps/compare/log_table.hpp"
#include "apps/config/words.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

using Cells = std::vector<std::string>;

constexpr int kMaxLinesAboveHeader = 50;
constexpr size_t kMaxRowBytes = 1 << 20;

struct RowReader {
  std::string_view rest;
  char separator = ',';      // a space stands for a run of them
  int64_t line = 1;          // of the next row
  bool row_is_open = false;  // the last one had no end

  Cells next() {
    Cells cells(1);
    bool is_quoted = false;
    size_t i = 0;
    for (; i < rest.size() && i < kMaxRowBytes && (is_quoted || rest[i] != '\n'); ++i) {
      const char letter = rest[i];
      line += letter == '\n' ? 1 : 0;
      if (letter == '"' && is_quoted && rest.substr(i + 1).starts_with('"')) {
        cells.back() += rest[++i];
      } else if (letter == '"' && (is_quoted || trim(cells.back()).empty())) {
        is_quoted = !is_quoted;
      } else if (letter != separator || is_quoted) {
        cells.back() += letter;
      } else if (separator != ' ' || !cells.back().empty()) {
        cells.emplace_back();
      }
    }
    is_broken = is_quoted || i >= kMaxRowBytes;
    row_is_open = i == rest.size();
    rest.remove_prefix(std::min(i + 1, rest.size()));
    ++line;
    for (std::string& cell : cells) cell = std::string(trim(cell));
    return cells;
  }

  bool is_broken = false;  // the last row had an open quote, or was too long
};

struct Header {
  Cells names;
  RowReader body;
  int score = 0;
};

/// A title may well mention the loss, so a row counts for more with each role that it names.
int score_of(const Cells& names, const std::string& loss_column) {
  std::map<Role, int> roles;
  for (const std::string& name : names) {
    if (const auto meaning = meaning_of(name, loss_column)) ++roles[meaning->role];
  }
  return roles.contains(Role::loss) ? static_cast<int>(roles.size()) : 0;
}

Header find_header(std::string_view text, const LogTable& table) {
  Header best;
  for (const char separator : {',', ';', '\t', '|', ' '}) {
    if (separator == ' ' && best.score > 1) break;
    RowReader reader{text, separator};
    for (int row = 0; row < kMaxLinesAboveHeader && !reader.rest.empty(); ++row) {
      Cells names = reader.next();
      if (reader.is_broken) break;
      const int score = score_of(names, table.loss_column);
      const bool is_wider = separator != ' ' && names.size() > best.names.size();
      if (score > best.score || (score > 0 && score == best.score && is_wider)) {
        best = {std::move(names), reader, score};
      }
    }
  }
  if (best.score > 0) return best;
  fail<InputError>(
      "{} has no header that names {}; it starts with {}. Add a header such as step,loss, or name "
      "the loss's column with --column.",
      table.file, table.loss_column.empty() ? "a training loss" : quote(table.loss_column),
      quote(std::string(text.substr(0, std::min(text.find('\n'), kMaxRowBytes)))));
}

bool is_filler(const Cells& cells) {
  const auto is_rule = [](const std::string& cell) {
    return cell.find_first_not_of("-:") == std::string::npos;
  };
  return cells[0].starts_with('#') || std::ranges::all_of(cells, is_rule);
}

}  // namespace

void parse_csv(std::string_view text, LogTable& table) {
  auto [names, reader, score] = find_header(text, table);
  std::set<std::string> seen;
  for (const std::string& name : names) {
    if (!meaning_of(name, table.loss_column) || seen.insert(name).second) continue;
    fail<InputError>("{} has two columns named {}. Rename or remove one.", table.file, quote(name));
  }
  table.may_have_decimal_commas = true;
  while (!reader.rest.empty()) {
    const int64_t line = reader.line;
    Cells cells = reader.next();
    if (!reader.is_broken && (is_filler(cells) || cells == names)) continue;
    if (!reader.is_broken && reader.row_is_open && cells.size() < names.size()) {
      table.notes.emplace_back("its last line is not whole, and left out");
      break;
    }
    table.places.push_back(line);
    const size_t row = table.places.size() - 1;
    if (reader.is_broken) table.reject(row, "this row has an open quote, or has no end. Mend it.");
    while (cells.size() > names.size() && cells.back().empty()) cells.pop_back();
    if (cells.size() > names.size()) {
      table.reject(row, fmt::format("this row has {} cells, but the header has {}. Quote the cells "
                                    "that hold the separator.",
                                    cells.size(), names.size()));
    }
    for (size_t i = 0; i < cells.size(); ++i) table.set(names[i], std::move(cells[i]));
  }
}

}  // namespace lockstep::apps
