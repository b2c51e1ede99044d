// The `data` section of a config.
#pragma once

#include "apps/config/blame.hpp"
#include "lockstep/data/corpus.hpp"

namespace lockstep::apps {

/// Files and folders, or names.
struct DataSource {
  std::vector<std::string> paths;
  Blame key;
};

struct DataSettings {
  enum class Tokens { bytes, chars, named, of_base_model, ready_made };

  DataSource training;
  std::vector<double> weights;  // for a mixture, in which each path is a source
  DataSource validation;        // without paths, the fraction below is held out instead
  double held_out_fraction = 0;

  Tokens tokens = Tokens::bytes;
  DataSource tokenizer;
  std::optional<DataSource> base_model;
  std::optional<DataSource> new_tokens;

  CorpusOptions corpus;
  std::map<std::string, Blame> column_keys;
  DataSource cache;
  int threads = 1;
  int64_t epoch_multiple = 1;  // of samples
  int64_t context = 0;
  uint64_t seed = 0;
  bool shuffle = true;
  bool pack = true;
};

/// But for the size of the vocabulary.
CorpusOptions read_corpus_options(const Config& config);

/// Call it once the model's keys are resolved as far as they can be.
DataSettings read_data_settings(Config& config);

}  // namespace lockstep::apps
