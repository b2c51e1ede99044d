// Examples in the token cache, so that memory does not grow with the data.
#pragma once

#include "data/corpus/encoding.hpp"
#include "lockstep/apps/objective.hpp"

namespace lockstep::apps {

class ExampleStore : public Examples {
 public:
  /// The examples of some files: consecutive numbers, and what reading has learned.
  struct Part {
    int64_t first = 0;
    int64_t count = 0;
    std::string warnings;
    std::set<std::string> renamed;  // as in EncodedCorpus
    Token largest_token = 0;
    bool has_chats = false;
    bool was_cached = false;
  };

  Part add(const DataFiles& files, const RowObjective& objective, const Tokenizer& tokenizer,
           const Encoding& encoding, int64_t context);

  int64_t size() const override { return size_; }
  Example at(int64_t number) const override;

 private:
  /// By their first number: the bytes of examples, and where each ends.
  std::map<int64_t, TokenCache::Stores> stores_;
  int64_t size_ = 0;
};

/// Equal for equal examples, whatever their numbers.
uint64_t hash_of(const Example& example);

}  // namespace lockstep::apps
