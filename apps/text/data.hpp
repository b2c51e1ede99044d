#pragma once

#include "apps/text/data_settings.hpp"
#include "data/corpus/encoding.hpp"
#include "data/samples/samples.hpp"

namespace lockstep::apps {

/// One source of a mixture, or one set to validate on.
struct DataPart {
  std::string name;
  double weight = 1;
  EncodedCorpus corpus;
  std::shared_ptr<Samples> samples;
  PackedDocuments packed;  // of rows

  /// Such as "1200 tokens".
  std::string amount() const;
};

struct TextData {
  std::shared_ptr<Tokenizer> tokenizer;
  std::vector<DataPart> sources;
  std::shared_ptr<Samples> training;
  std::vector<DataPart> validation;

  int64_t shared_rows = 0;  // that are validated on, and trained on too
  Token largest_token = 0;
  bool has_chats = false;
  bool was_cached = true;
  std::string cache_folder;  // empty if nothing is kept

  std::string description;  // whole lines, as are the warnings
  std::string warnings;
};

TextData read_data(const DataSettings& settings);

/// Of each source, and of each set to validate on.
struct SelectedFiles {
  std::vector<DataFiles> training;
  std::vector<std::string> training_names;  // empty ones unless there is a mixture
  std::vector<DataFiles> validation;
  std::vector<std::string> validation_names;
};
SelectedFiles select_data_files(const DataSettings& settings);

/// The sources' mixture, in whole steps if the settings ask for that.
std::shared_ptr<Samples> training_samples(const DataSettings& settings,
                                          const std::vector<DataPart>& sources);

/// `found` has the usual names of the renamed columns that some row has.
void refuse_absent_columns(const DataSettings& settings, const std::set<std::string>& found);

}  // namespace lockstep::apps
