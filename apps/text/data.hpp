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

}  // namespace lockstep::apps
