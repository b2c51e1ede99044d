#include "lockstep/data/corpus.hpp"

#include "data/corpus/encoding.hpp"
#include "data/rows/row_forms.hpp"
#include "data/text/text_stream.hpp"
#include "data/text/utf8.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

/// Holds each character of the texts that it is shown, once.
class CharacterSet {
 public:
  void add(std::string_view text) {
    while (!text.empty()) {
      const char32_t code = utf8::take(text).value_or(utf8::kReplacement);
      if (!is_present_[code]) utf8::append(characters, code);
      is_present_[code] = true;
    }
  }

  std::string characters;

 private:
  std::vector<bool> is_present_ = std::vector<bool>(utf8::kLastCodePoint + 1);
};

void add_rows(const std::string& file, const CorpusOptions& options, CharacterSet& set) {
  const std::unique_ptr<RowReader> reader = row_format_of(file)->open(file, options.columns);
  while (const std::optional<RawRow> raw = reader->next()) {
    const Row row = read_row(*raw, options);
    if (row.chat)
      fail<InputError>("{}: chats need an end token, which chars lacks. Use bytes.", raw->place);
    set.add(row.prompt + row.answer);
  }
}

}  // namespace

Corpus Corpus::split_off(double share) {
  const auto kept_of = [&](int64_t count) {
    return static_cast<int64_t>((1 - share) * static_cast<double>(count));
  };
  const int64_t kept_tokens = kept_of(sequence.size());
  const auto first_row = rows.begin() + kept_of(std::ssize(rows));
  Corpus tail{sequence.slice(kept_tokens, sequence.size() - kept_tokens),
              {std::make_move_iterator(first_row), std::make_move_iterator(rows.end())}};
  sequence = sequence.slice(0, kept_tokens);
  rows.erase(first_row, rows.end());
  return tail;
}

Corpus read_corpus(const std::vector<std::string>& paths, const Tokenizer& tokenizer,
                   const CorpusOptions& options) {
  // A user's own tokenizer may not expect several threads.
  const EncodedCorpus encoded = encode_files(select_files(paths, options.version), tokenizer,
                                             {.corpus = options, .threads = 1});
  Corpus corpus{.sequence = encoded.sequence, .warnings = encoded.warnings};
  encoded.rows.for_each(
      [&](int64_t, std::span<const MarkedToken> row) { corpus.rows.push_back(unmarked(row)); });
  return corpus;
}

std::shared_ptr<Tokenizer> char_tokenizer_of(const std::vector<DataFiles>& sources,
                                             const CorpusOptions& options) {
  CharacterSet set;
  for (const DataFiles& source : sources) {
    for (const std::string& file : source.files) {
      if (data_kind(file) == DataKind::tokens) {
        fail<InputError>("{} holds tokens, so it has no characters. Give its own tokenizer.", file);
      }
      if (source.kind == DataKind::rows) {
        add_rows(file, options, set);
        continue;
      }
      TextStream stream(file);
      for (std::string block; stream.read(block); block.clear()) set.add(block);
    }
  }
  return char_tokenizer({set.characters});
}

std::shared_ptr<Tokenizer> char_tokenizer_for(const std::vector<std::string>& paths) {
  const CorpusOptions options;
  std::vector<DataFiles> sources;
  sources.reserve(paths.size());
  for (const std::string& path : paths) sources.push_back(select_files({path}, options.version));
  return char_tokenizer_of(sources, options);
}

}  // namespace lockstep
