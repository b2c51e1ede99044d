#include "lockstep/data/corpus.hpp"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "data/chat/chat_writer.hpp"
#include "data/rows/rows.hpp"
#include "data/tokenizers/bpe.hpp"
#include "data/tokenizers/checks.hpp"
#include "lockstep/data/text.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

class CorpusReader {
 public:
  CorpusReader(const Tokenizer& tokenizer, const CorpusOptions& options)
      : tokenizer_(tokenizer), options_(options) {}

  void add(const std::string& path) {
    if (data_kind(path) == DataKind::rows) {
      for_each_row(path, [&](const Row& row) { add_row(row, path); });
    } else if (data_kind(path) == DataKind::tokens) {
      const int64_t bound = options_.vocab_size > 0 ? options_.vocab_size : tokenizer_.vocab_size();
      corpus_.sequence.append(std::exchange(text_, {}));
      corpus_.sequence.append(
          TokenSequence::open(path, bound, is_absent(tokenizer_) ? 0 : tokenizer_.vocab_size()));
    } else {
      add_text(path);
    }
  }

  Corpus finish() && {
    corpus_.sequence.append(std::move(text_));
    if (lost_bytes_ > 0) {
      corpus_.warnings = fmt::format(
          "warning: the tokenizer has no token for {} of the data's bytes, which are lost; the "
          "first is in {}\n",
          lost_bytes_, first_loss_);
    }
    for (const auto& [kind, rows] : rows_without_) {
      corpus_.warnings +=
          fmt::format("warning: the chat format leaves out {}, in {} of the rows\n", kind, rows);
    }
    return std::move(corpus_);
  }

 private:
  void note_losses(std::string_view text, const std::string& path) {
    lost_bytes_ += count_lost_bytes(tokenizer_, text);
    if (lost_bytes_ > 0 && first_loss_.empty()) first_loss_ = path;
  }

  void add_row(const Row& row, const std::string& path) {
    corpus_.rows.push_back(encode(row));
    note_losses(row.prompt, path);
    note_losses(row.answer, path);
    if (!row.chat) return;
    for (const jinja::Value& message : row.chat->messages) {
      for_each_text(message, [&](const jinja::Text& text) { note_losses(text.bytes(), path); });
    }
    for (const std::string& kind : std::exchange(chats_->left_out, {})) ++rows_without_[kind];
  }

  void add_text(const std::string& path) {
    const std::string text = read_text(path);
    if (text.empty()) return;
    std::vector<Token> tokens;
    try {
      tokens = tokenizer_.encode_parts({{text, options_.special_tokens}});
    } catch (const InputError& error) {
      fail<InputError>("{}: {}", path, error.what());
    }
    note_losses(text, path);
    if (const auto end = tokenizer_.end_token(); end && !text_.empty()) text_.push_back(*end);
    if (const auto start = tokenizer_.start_token()) text_.push_back(*start);
    if (text_.empty()) {
      text_ = std::move(tokens);
    } else {
      text_.insert(text_.end(), tokens.begin(), tokens.end());
    }
  }

  Document encode(const Row& row) {
    if (row.chat) {
      if (!chats_) chats_ = make_chat_writer(tokenizer_, options_);
      return chats_->encode(*row.chat);
    }
    Document document;
    if (const auto start = tokenizer_.start_token()) document.append({&*start, 1}, false);
    // Apart, as in use: a model is given the prompt's tokens and must go on from them.
    document.append(tokenizer_.encode(row.prompt), false);
    document.append(row.prompt.empty() ? tokenizer_.encode(row.answer)
                                       : encode_continuation(tokenizer_, {{row.answer}}),
                    true);
    const bool is_blank = row.prompt.empty() && row.answer.empty();
    if (const auto end = tokenizer_.end_token()) document.append({&*end, 1}, !is_blank);
    if (!document.tokens.empty()) document.is_target[0] = false;  // nothing precedes it
    return document;
  }

  const Tokenizer& tokenizer_;
  const CorpusOptions& options_;
  std::unique_ptr<ChatWriter> chats_;  // made at the first chat, since other data needs none
  std::map<std::string, int64_t> rows_without_;
  std::vector<Token> text_;  // of the text files since the last token file
  int64_t lost_bytes_ = 0;
  std::string first_loss_;  // a file
  Corpus corpus_;
};

void refuse_mixture(const std::vector<std::string>& files) {
  const auto has_rows = [](const std::string& file) { return data_kind(file) == DataKind::rows; };
  const auto rows = std::find_if(files.begin(), files.end(), has_rows);
  const auto other = std::find_if_not(files.begin(), files.end(), has_rows);
  if (rows == files.end() || other == files.end()) return;
  fail<InputError>(
      "{} counts as JSON Lines and {} does not, and the two cannot be mixed. List the files of one "
      "kind.",
      *rows, *other);
}

}  // namespace

DataKind data_kind(const std::string& path) {
  std::string ending = std::filesystem::path(path).extension();
  for (char& letter : ending) letter = static_cast<char>(std::tolower(letter & 0x7F));
  if (ending == ".jsonl" || ending == ".ndjson" || ending == ".json") return DataKind::rows;
  return ending == ".bin" ? DataKind::tokens : DataKind::text;
}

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
  const std::vector<std::string> files = list_files(paths);
  refuse_mixture(files);
  CorpusReader reader(tokenizer, options);
  for (const std::string& file : files) reader.add(file);
  return std::move(reader).finish();
}

std::shared_ptr<Tokenizer> char_tokenizer_for(const std::vector<std::string>& paths) {
  std::string text;
  for (const std::string& file : list_files(paths)) {
    if (data_kind(file) == DataKind::tokens) {
      fail<InputError>("{} holds tokens, so it has no characters. Give its own tokenizer.", file);
    }
    if (data_kind(file) == DataKind::text) {
      text += read_text(file);
      continue;
    }
    for_each_row(file, [&](const Row& row) {
      if (row.chat) fail<InputError>("chats need an end token, which chars lacks. Use bytes.");
      text += row.prompt + row.answer;
    });
  }
  return char_tokenizer({text});
}

}  // namespace lockstep
