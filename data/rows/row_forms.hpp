// What a row means, whatever file it came from. docs/data.md lists the forms.
#pragma once

#include <set>

#include "data/chat/conversation.hpp"
#include "data/rows/row_reader.hpp"
#include "lockstep/data/corpus.hpp"

namespace lockstep {

/// A chat, tokens, or else the two texts.
struct Row {
  std::string prompt;
  std::string answer;  // the completion, or the whole text
  std::optional<Conversation> chat;
  std::optional<Document> tokens;
  bool is_trained = true;

  /// Each starts a warning or a note on what is not taken as it was written.
  std::set<std::string> remarks;
  /// The usual names of the columns that it has under the user's names.
  std::set<std::string> renamed;
};

/// An InputError names the row's place.
Row read_row(const RawRow& raw, const CorpusOptions& options);

/// The columns that `CorpusOptions::columns` can rename.
inline constexpr const char* kFormColumns[] = {"text",        "prompt", "completion", "messages",
                                               "instruction", "input",  "output",     "system",
                                               "history",     "tools",  "role",       "content"};

/// A table holds messages as their JSON.
bool is_json_of_messages(const std::string& text);

/// Whether a column that nothing reads deserves a note, and that note.
std::optional<std::string> remark_on_unread(const jinja::Value& name, const jinja::Value& value);

// For finding a table's header.
bool is_form_column(const std::string& name, const ColumnNames& columns);
/// `names` are plain.
bool makes_form(const std::set<std::string>& names, const ColumnNames& columns);
/// For columns that make no form: what they are, and the remedy.
std::string advice_on_columns(const std::vector<std::string>& names);

}  // namespace lockstep
