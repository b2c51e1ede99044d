#include "data/corpus/encoding.hpp"

#include <filesystem>
#include <sstream>
#include <utility>

#include "data/corpus/cached_text.hpp"
#include "data/corpus/in_order.hpp"
#include "data/corpus/row_encoder.hpp"
#include "data/corpus/text_chunks.hpp"
#include "data/tokenizers/bpe.hpp"
#include "runtime/io/file.hpp"
#include "runtime/io/json.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace lockstep {
namespace {

using Paths = std::vector<std::string>;

int64_t bytes_in(const std::string& file) {
  std::error_code is_a_pipe;
  const uintmax_t bytes = std::filesystem::file_size(file, is_a_pipe);
  return is_a_pipe ? 0 : static_cast<int64_t>(bytes);
}

bool starts_with_row(std::string_view text) {
  return text.starts_with('{') && nlohmann::json::accept(text.substr(0, text.find('\n')));
}

/// Fills one entry of the cache, from files of one kind.
class EntryWriter {
 public:
  EntryWriter(const Paths& files, const Tokenizer& tokenizer, const Encoding& encoding,
              const TokenCache::Stores& stores)
      : files_(files), tokenizer_(tokenizer), encoding_(encoding), stores_(stores) {
    constexpr int64_t kBytesForThread = 64 << 10;
    for (const std::string& file : files) total_bytes_ += bytes_in(file);
    threads_ = static_cast<int>(std::min<int64_t>(std::min(encoding.threads, available_cores()),
                                                  total_bytes_ / kBytesForThread + 1));
    for (int thread = 0; thread < threads_; ++thread)
      encoders_.emplace_back(tokenizer, encoding.corpus);
  }

  /// Returns the summary.
  std::string write(DataKind kind) {
    run_in_order(threads_, [&] { return kind == DataKind::rows ? next_rows() : next_text(); });
    if (encoding_.on_progress) encoding_.on_progress(total_bytes_, total_bytes_);
    std::string summary = fmt::format("{} {:d}", findings_.largest_token, findings_.has_chats);
    for (const std::string& column : findings_.renamed) summary += " " + column;
    return summary + "\n" + notes_ + findings_.warnings();
  }

 private:
  /// Null after the last.
  const std::string* next_file() {
    if (next_file_ == files_.size()) return nullptr;
    if (next_file_ > 0) bytes_before_ += bytes_in(files_[next_file_ - 1]);
    return &files_[next_file_++];
  }

  void record(const Findings& findings, int64_t bytes) {
    findings_.add(findings);
    if (encoding_.on_progress)
      encoding_.on_progress(std::min(bytes, total_bytes_ - 1), total_bytes_);
  }

  std::optional<RawRow> next_row() {
    while (true) {
      if (std::optional<RawRow> row = rows_ ? rows_->next() : std::nullopt) return row;
      if (rows_) notes_ += std::exchange(rows_->notes, "");
      const std::string* file = next_file();
      if (file == nullptr) return std::nullopt;
      rows_ = row_format_of(*file)->open(*file, encoding_.corpus.columns);
    }
  }

  Job next_rows() {
    constexpr size_t kBatchBytes = 64 << 10;
    std::vector<RawRow> rows;
    for (size_t bytes = 0; bytes < kBatchBytes; bytes += rows.back().json.size() + 1) {
      std::optional<RawRow> row = next_row();
      if (!row) break;
      rows.push_back(std::move(*row));
    }
    if (rows.empty()) return {};
    return [this, rows = std::move(rows), bytes = bytes_before_ + rows_->bytes_read()](int thread) {
      Documents::Batch batch;
      Findings findings;
      for (const RawRow& row : rows) batch.add(encoders_[thread].encode(row, findings));
      return Commit([this, batch = std::move(batch), findings, bytes] {
        batch.append_to(stores_);
        record(findings, bytes);
      });
    };
  }

  Job next_text() {
    std::optional<TextChunk> chunk = text_ ? text_->next() : std::nullopt;
    const bool starts_file = !chunk;
    while (!chunk) {
      const std::string* file = next_file();
      if (file == nullptr) return {};
      text_ = std::make_shared<TextChunks>(*file, tokenizer_, encoding_.corpus.special_tokens);
      chunk = text_->next();
      if (chunk && starts_with_row(chunk->text) && !std::exchange(has_rows_as_text_, true)) {
        notes_ += fmt::format(
            "warning: {} is read as plain text, but starts like JSON Lines. For rows, name it "
            ".jsonl\n",
            *file);
      }
    }
    return [this, text = text_, chunk = std::move(*chunk), starts_file,
            bytes = bytes_before_ + text_->bytes_read()](int) {
      std::vector<Token> tokens = text->tokens_of(chunk);
      Findings findings;
      findings.note_text(tokenizer_, std::string_view(chunk.text).substr(chunk.overlap_bytes),
                         text->path());
      findings.note_tokens(tokens);
      return Commit([this, tokens = std::move(tokens), findings, starts_file, bytes] {
        if (starts_file) separate_from(tokens);
        stores_[0]->append(tokens.data(), static_cast<int64_t>(tokens.size() * sizeof(Token)));
        record(findings, bytes);
      });
    };
  }

  /// A file that spells out its own start or end token gets no second one.
  void separate_from(const std::vector<Token>& next) {
    ByteStore& tokens = *stores_[0];
    const bool doubles = encoding_.corpus.version < 2;
    const int64_t count = tokens.count<Token>();
    if (const auto end = tokenizer_.end_token();
        end && count > 0 && (doubles || tokens.get<Token>(count - 1) != end)) {
      tokens.push(*end);
    }
    if (const auto start = tokenizer_.start_token();
        start && (doubles || next.empty() || next[0] != start))
      tokens.push(*start);
  }

  const Paths& files_;
  const Tokenizer& tokenizer_;
  const Encoding& encoding_;
  const TokenCache::Stores& stores_;
  int64_t total_bytes_ = 0;
  int threads_ = 1;
  std::vector<RowEncoder> encoders_;  // by thread

  // Of reading.
  size_t next_file_ = 0;
  int64_t bytes_before_ = 0;
  std::unique_ptr<RowReader> rows_;
  std::shared_ptr<TextChunks> text_;
  std::string notes_;
  bool has_rows_as_text_ = false;

  Findings findings_;  // of the commits
};

void add_files(const Paths& files, DataKind kind, const Tokenizer& tokenizer,
               const Encoding& encoding, EncodedCorpus& corpus) {
  if (files.empty()) return;
  std::vector<FileVersion> versions(files.size());
  std::ranges::transform(files, versions.begin(), FileVersion::of);
  const std::string key = cache_key_of(files, tokenizer, encoding);
  const TokenCache::Entry entry = encoding.cache.fetch(
      key, kind == DataKind::rows ? Documents::kStores : 1, [&](const TokenCache::Stores& stores) {
        std::string summary = EntryWriter(files, tokenizer, encoding, stores).write(kind);
        for (size_t i = 0; i < files.size(); ++i) {
          if (FileVersion::of(files[i]) != versions[i])
            fail<InputError>("{} changed while it was read. Start again once it is written.",
                             files[i]);
        }
        return summary;
      });
  if (kind == DataKind::rows) {
    corpus.rows = Documents(entry.stores, key);
  } else {
    corpus.sequence.append({std::make_shared<CachedText>(entry.stores[0], encoding.cache, key),
                            entry.stores[0]->count<Token>()});
  }
  const size_t line_end = entry.summary.find('\n');
  std::istringstream line(entry.summary.substr(0, line_end));
  Token largest = 0;
  line >> largest >> corpus.has_chats;
  for (std::string column; line >> column;) corpus.renamed.insert(column);
  corpus.largest_token = std::max(corpus.largest_token, largest);
  corpus.warnings += entry.summary.substr(line_end + 1);
  corpus.was_cached &= entry.was_cached;
}

}  // namespace

std::string cache_key_of(const Paths& files, const Tokenizer& tokenizer, const Encoding& encoding) {
  if (encoding.cache.folder().empty()) return "";
  const CorpusOptions& options = encoding.corpus;
  const bool has_clock = !is_absent(tokenizer) && reads_clock(tokenizer, options);
  std::string key = fmt::format(
      "{} {:?} {} {} {:?} {:?} {}", hash_of_text(identity_of(tokenizer)),
      options.chat_format.starts_with('/') ? encoding.cache.hash_of_file(options.chat_format)
                                           : options.chat_format,
      options.special_tokens, std::max(options.vocab_size, tokenizer.vocab_size()),
      options.chat_arguments, has_clock ? options.chat_date : "", options.version);
  for (const auto& [usual, own] : options.columns) key += fmt::format(" {}={:?}", usual, own);
  for (const std::string& file : files) {
    const std::string content = encoding.cache.hash_of_file(file);
    if (content.empty()) return "";
    key += fmt::format(" {}{}", content, ending_of(file));
  }
  return hash_of_text(key);
}

EncodedCorpus encode_files(const DataFiles& files, const Tokenizer& tokenizer,
                           const Encoding& encoding) {
  EncodedCorpus corpus{.warnings = files.notes};
  Paths waiting;
  for (const std::string& file : files.files) {
    if (data_kind(file) != DataKind::tokens) {
      waiting.push_back(file);
      continue;
    }
    add_files(std::exchange(waiting, {}), DataKind::text, tokenizer, encoding, corpus);
    const int64_t bound =
        encoding.corpus.vocab_size > 0 ? encoding.corpus.vocab_size : tokenizer.vocab_size();
    corpus.sequence.append(
        TokenSequence::open(file, bound, is_absent(tokenizer) ? 0 : tokenizer.vocab_size()));
  }
  add_files(waiting, files.kind, tokenizer, encoding, corpus);
  return corpus;
}

EncodedCorpus EncodedCorpus::split_off(double share) {
  const auto kept_of = [&](int64_t count) {
    return static_cast<int64_t>((1 - share) * static_cast<double>(count));
  };
  const int64_t kept_tokens = kept_of(sequence.size());
  const int64_t kept_rows = kept_of(rows.size());
  EncodedCorpus tail{sequence.slice(kept_tokens, sequence.size() - kept_tokens),
                     rows.slice(kept_rows, rows.size() - kept_rows)};
  sequence = sequence.slice(0, kept_tokens);
  rows = rows.slice(0, kept_rows);
  return tail;
}

}  // namespace lockstep
