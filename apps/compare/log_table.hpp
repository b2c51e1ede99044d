// Another trainer's log as rows of named cells, whatever its file format.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace lockstep::apps {

/// What a column is for.
enum class Role : uint8_t { step, loss, grad_norm, lr, tokens_per_s };

struct ColumnMeaning {
  Role role;
  int precedence;  // the lowest wins among a role's columns
};

/// Nothing for a column of no interest. `loss_column` is the user's choice, or empty.
std::optional<ColumnMeaning> meaning_of(const std::string& name, const std::string& loss_column);

struct LogTable {
  struct Column {
    std::optional<ColumnMeaning> meaning;
    std::map<size_t, std::string> cells;  // by row; only with a meaning
  };

  std::string file;
  std::string loss_column;
  std::map<std::string, Column> columns;
  std::vector<int64_t> places;  // of each row: its line, or its number in a list
  bool places_are_lines = true;
  bool may_have_decimal_commas = false;
  /// Hugging Face's Trainer, and so LLaMA-Factory, logs the mean loss since its previous entry.
  bool losses_are_means = false;
  bool counts_from_zero = false;  // whatever its first step
  std::vector<std::string> notes;

  /// Puts a cell in the last row.
  void set(const std::string& column, std::string cell);
  [[noreturn]] void reject(size_t row, const std::string& problem) const;
};

void parse_csv(std::string_view text, LogTable& table);
/// JSON Lines, a list of objects, an object of lists, TensorBoard's list, or a trainer_state.json.
void parse_json_log(std::string_view text, LogTable& table);

/// The lines that llm.c, nanoGPT and build-nanogpt write or print. False, with nothing changed, if
/// the text has none.
bool parse_printed_log(std::string_view text, LogTable& table);

/// Without the spaces around it, no-break spaces too.
std::string_view trim(std::string_view text);

}  // namespace lockstep::apps
