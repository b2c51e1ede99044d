#include "apps/text/example_store.hpp"

#include <xxhash.h>

#include <deque>
#include <sstream>

#include "apps/text/example_encoder.hpp"
#include "data/corpus/in_order.hpp"
#include "lockstep/runtime/device.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

/// The count of documents, then the length and the marked tokens of each, then the text.
std::string bytes_of(const Example& example) {
  std::vector<uint32_t> words{static_cast<uint32_t>(example.documents.size())};
  for (const auto& [tokens, is_target] : example.documents) {
    words.push_back(static_cast<uint32_t>(tokens.size()));
    for (size_t i = 0; i < tokens.size(); ++i)
      words.push_back(static_cast<uint32_t>(tokens[i]) |
                      (is_target.at(i) ? MarkedToken::kTarget : 0));
  }
  return std::string(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint32_t)) +
         example.text;
}

/// Fills the stores, and returns the summary.
std::string write_examples(const DataFiles& files, const RowObjective& objective,
                           const Tokenizer& tokenizer, const Encoding& encoding, int64_t context,
                           const TokenCache::Stores& stores) {
  constexpr size_t kBatchBytes = 64 << 10;
  const int threads = std::min(encoding.threads, num_threads());
  std::deque<ExampleEncoder> encoders;
  for (int thread = 0; thread < threads; ++thread)
    encoders.emplace_back(tokenizer, encoding.corpus, context);
  Findings all;
  std::string notes;
  for (const std::string& file : files.files) {
    const FileVersion version = FileVersion::of(file);
    const auto reader = open_rows(file, encoding.corpus.columns, objective.main_column());
    bool has_ended = false;
    run_in_order(threads, [&]() -> Job {
      std::vector<RawRow> rows;
      for (size_t bytes = 0; bytes < kBatchBytes && !has_ended;) {
        std::optional<RawRow> row = reader->next();
        has_ended = !row;
        if (row) bytes += rows.emplace_back(std::move(*row)).json.size() + 1;
      }
      if (rows.empty()) return {};
      return [&, rows = std::move(rows), done = reader->bytes_read()](int thread) {
        std::vector<std::string> encoded;
        Findings findings;
        for (const RawRow& row : rows) {
          const Example example = encoders[thread].encode(
              row, std::bind_front(&RowObjective::encode, &objective), findings);
          if (!example.documents.empty()) encoded.push_back(bytes_of(example));
        }
        return Commit([&, encoded = std::move(encoded), findings, done] {
          for (const std::string& bytes : encoded) {
            stores[0]->append(bytes.data(), std::ssize(bytes));
            stores[1]->push(stores[0]->size());
          }
          all.add(findings);
          if (encoding.on_progress)
            encoding.on_progress(std::min(done, version.bytes - 1), version.bytes);
        });
      };
    });
    if (encoding.on_progress) encoding.on_progress(version.bytes, version.bytes);
    if (FileVersion::of(file) != version)
      fail<InputError>("{} changed while it was read. Start again once it is written.", file);
    notes += reader->notes;
  }
  std::string summary = fmt::format("{} {:d}", all.largest_token, all.has_chats);
  for (const std::string& column : all.renamed) summary += " " + column;
  return summary + "\n" + notes + all.warnings();
}

}  // namespace

ExampleStore::Part ExampleStore::add(const DataFiles& files, const RowObjective& objective,
                                     const Tokenizer& tokenizer, const Encoding& encoding,
                                     int64_t context) {
  if (files.kind != DataKind::rows) {
    fail<InputError>(
        "{} holds no rows, which this objective needs. Give JSON Lines, JSON, CSV or Parquet with "
        "the column {}.",
        files.files[0], objective.main_column());
  }
  const std::string own_key = objective.cache_key();
  const std::string key = own_key.empty() ? "" : cache_key_of(files.files, tokenizer, encoding);
  const TokenCache::Entry entry = encoding.cache.fetch(
      key.empty() ? "" : fmt::format("{} examples {} {}", key, context, own_key), 2,
      [&](const TokenCache::Stores& stores) {
        return write_examples(files, objective, tokenizer, encoding, context, stores);
      });
  const size_t line_end = entry.summary.find('\n');
  Part part{.first = size_,
            .count = entry.stores[1]->count<int64_t>(),
            .warnings = files.notes + entry.summary.substr(line_end + 1),
            .was_cached = entry.was_cached};
  std::istringstream line(entry.summary.substr(0, line_end));
  line >> part.largest_token >> part.has_chats;
  for (std::string column; line >> column;) part.renamed.insert(column);
  stores_[size_] = entry.stores;
  size_ += part.count;
  return part;
}

Example ExampleStore::at(int64_t number) const {
  if (number < 0 || number >= size_) fail("there is no example {}; there are {}", number, size_);
  const auto& [first, stores] = *std::prev(stores_.upper_bound(number));
  const int64_t begin = number == first ? 0 : stores[1]->get<int64_t>(number - first - 1);
  std::string bytes(stores[1]->get<int64_t>(number - first) - begin, 0);
  stores[0]->read(begin, bytes.data(), std::ssize(bytes));

  size_t offset = 0;
  const auto next_word = [&] {
    uint32_t word = 0;
    offset += bytes.copy(reinterpret_cast<char*>(&word), sizeof word, offset);
    return word;
  };
  Example example{.documents = std::vector<Document>(next_word()), .number = number};
  for (Document& document : example.documents) {
    std::vector<MarkedToken> tokens(next_word());
    for (MarkedToken& token : tokens) token.bits = next_word();
    document = unmarked(tokens);
  }
  example.text = bytes.substr(offset);
  return example;
}

uint64_t hash_of(const Example& example) {
  const std::string bytes = bytes_of(example);
  return XXH3_64bits(bytes.data(), bytes.size());
}

}  // namespace lockstep::apps
