#pragma once

#include "data/corpus/row_encoder.hpp"
#include "data/rows/prompts.hpp"
#include "lockstep/apps/objective.hpp"

namespace lockstep::apps {

/// Shows rows to an objective. Each thread needs its own.
class ExampleEncoder {
 public:
  ExampleEncoder(const Tokenizer& tokenizer, const CorpusOptions& options, int64_t context);
  ExampleEncoder(const ExampleEncoder&) = delete;
  ExampleEncoder& operator=(const ExampleEncoder&) = delete;

  /// An InputError names the row's place.
  Example encode(const RawRow& raw, const std::function<Example(DataRow&)>& read,
                 Findings& findings);

 private:
  class View;

  const Tokenizer& tokenizer_;
  const CorpusOptions& options_;
  CorpusOptions answer_options_;  // for rows whose columns have their usual names by now
  RowEncoder answers_;
  PromptEncoder prompts_;
  int64_t context_;
};

/// Of a file of rows, which need have none of the usual forms.
std::unique_ptr<RowReader> open_rows(const std::string& file, ColumnNames columns,
                                     const std::string& main_column);

}  // namespace lockstep::apps
