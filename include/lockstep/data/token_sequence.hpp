#pragma once

#include "lockstep/data/tokenizer.hpp"

namespace lockstep {

/// One long row of tokens, in memory or in files. Copies and slices share the tokens.
class TokenSequence {
 public:
  TokenSequence() = default;
  TokenSequence(std::vector<Token> tokens);  // NOLINT(google-explicit-constructor)

  /// A token file: raw uint16, or llm.c's format. It stays on the disk, so it may be larger than
  /// memory. A token from `vocab_size` on throws InputError, at the latest when it is read.
  /// So does a file that names another size of its tokenizer than `tokenizer_size`, if given.
  static TokenSequence open(const std::string& path, int64_t vocab_size,
                            int64_t tokenizer_size = 0);
  /// Writes a token file in llm.c's format.
  void save(const std::string& path, int64_t vocab_size) const;

  int64_t size() const { return size_; }
  std::vector<Token> read(int64_t begin, int64_t count) const;
  TokenSequence slice(int64_t begin, int64_t count) const;
  void append(const TokenSequence& more);

  /// Of the content. A file of over 16 MiB counts by its size, its header and 4 MiB spread over it.
  std::string hash() const;

  class Source;  // internal, as is this constructor
  TokenSequence(std::shared_ptr<const Source> source, int64_t count);

 private:
  struct Stretch {
    std::shared_ptr<const Source> source;
    int64_t begin;  // in the source
    int64_t count;
    int64_t end;  // in this sequence
  };

  void add(std::shared_ptr<const Source> source, int64_t begin, int64_t count);

  std::vector<Stretch> stretches_;
  int64_t size_ = 0;
};

}  // namespace lockstep
