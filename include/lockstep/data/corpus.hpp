// Data files as tokens. Every failure is an InputError that names the file, and a bad row's line.
#pragma once

#include <map>

#include "lockstep/data/chat.hpp"
#include "lockstep/data/token_sequence.hpp"

namespace lockstep {

enum class DataKind : uint8_t { text, rows, tokens };

/// By the name's ending, before any .gz or .zst: .jsonl, .ndjson, .json, .csv, .tsv and .parquet
/// are rows, .bin is tokens, and all else text.
DataKind data_kind(const std::string& path);

struct CorpusOptions {
  /// auto runs the tokenizer's template, and NAME.jinja that file. Otherwise as for chat_format().
  std::string chat_format = "auto";
  /// Whether the name of a special token stands for that token in texts, prompts and completions.
  /// In a message it never does.
  bool special_tokens = true;
  /// The bound on the ids in token files; 0 for the tokenizer's size.
  int64_t vocab_size = 0;
  /// A JSON object of variables for the template, such as {"enable_thinking": false}.
  std::string chat_arguments;
  /// What the template's clock shows, such as 2026-01-31; empty for today.
  std::string chat_date;
  /// The rules by which data becomes tokens. docs/data.md says how those of 1 differ.
  int version = 2;
  /// Other names for the columns of rows, such as {"prompt", "question"}.
  std::map<std::string, std::string> columns;
};

/// Either `sequence` or `rows` has content.
struct Corpus {
  /// Text and token files in a row, with the end token between two text files.
  TokenSequence sequence;
  std::vector<Document> rows;
  /// Whole lines about what the tokens do not preserve, for the user to read.
  std::string warnings;

  /// Removes the last `share` of the tokens or the rows, and returns it.
  Corpus split_off(double share);
};

/// `paths` are files or folders, as for list_files().
Corpus read_corpus(const std::vector<std::string>& paths, const Tokenizer& tokenizer,
                   const CorpusOptions& options = {});

/// A char_tokenizer() for all the text in these files or folders.
std::shared_ptr<Tokenizer> char_tokenizer_for(const std::vector<std::string>& paths);

}  // namespace lockstep
