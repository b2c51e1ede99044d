// From files to tokens in a cache, on several threads and in bounded memory.
#pragma once

#include <set>

#include "data/corpus/data_files.hpp"
#include "data/tokens/documents.hpp"

namespace lockstep {

struct Encoding {
  CorpusOptions corpus;
  TokenCache cache;
  int threads = INT32_MAX;  // at most
  /// Optional. It is told the bytes of the files that are done, and of all.
  std::function<void(int64_t done, int64_t total)> on_progress;
};

/// As Corpus.
struct EncodedCorpus {
  TokenSequence sequence;
  Documents rows;
  std::string warnings;

  std::set<std::string> renamed;  // the keys of CorpusOptions::columns that some row has
  Token largest_token = 0;        // but for token files
  bool has_chats = false;
  bool was_cached = true;

  bool is_empty() const { return rows.size() == 0 && sequence.size() == 0; }
  EncodedCorpus split_off(double share);
};

/// All that the tokens depend on. Empty if that cannot be known.
std::string cache_key_of(const std::vector<std::string>& files, const Tokenizer& tokenizer,
                         const Encoding& encoding);

EncodedCorpus encode_files(const DataFiles& files, const Tokenizer& tokenizer,
                           const Encoding& encoding);

/// As char_tokenizer_for().
std::shared_ptr<Tokenizer> char_tokenizer_of(const std::vector<DataFiles>& sources,
                                             const CorpusOptions& options);

}  // namespace lockstep
