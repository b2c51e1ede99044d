#include "data/corpus/row_encoder.hpp"

#include <algorithm>
#include <utility>

#include "data/tokenizers/bpe.hpp"
#include "data/tokenizers/checks.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

// Rows with keys of their own must not fill the memory, or the screen.
constexpr size_t kMostRemarks = 24;

void count_remark(std::map<std::string, int64_t>& counts, const std::string& remark, int64_t rows) {
  const bool has_room = counts.size() < kMostRemarks || counts.contains(remark) ||
                        (remark.starts_with("warning") && counts.size() < 2 * kMostRemarks);
  counts[has_room ? remark : "note: further columns or keys are not read"] += rows;
}

}  // namespace

void Findings::add(const Findings& later) {
  for (const auto& [remark, rows] : later.rows_by_remark)
    count_remark(rows_by_remark, remark, rows);
  renamed.insert(later.renamed.begin(), later.renamed.end());
  lost_bytes += later.lost_bytes;
  if (first_loss.empty()) first_loss = later.first_loss;
  largest_token = std::max(largest_token, later.largest_token);
  has_chats |= later.has_chats;
}

void Findings::note_text(const Tokenizer& tokenizer, std::string_view text,
                         const std::string& place) {
  lost_bytes += count_lost_bytes(tokenizer, text);
  if (lost_bytes > 0 && first_loss.empty()) first_loss = place;
}

void Findings::note_tokens(std::span<const Token> tokens) {
  if (!tokens.empty()) largest_token = std::max(largest_token, std::ranges::max(tokens));
}

std::string Findings::warnings() const {
  std::string lines;
  if (lost_bytes > 0) {
    lines = fmt::format(
        "warning: the tokenizer has no token for {} of the data's bytes, which are lost; the "
        "first is in {}\n",
        lost_bytes, first_loss);
  }
  for (const auto& [remark, rows] : rows_by_remark)
    lines += fmt::format("{}, in {} of the rows\n", remark, rows);
  return lines;
}

Document RowEncoder::encode_texts(Row& row) const {
  const bool is_current = options_.version > 1;
  const bool reads_names = is_current && options_.special_tokens;
  for (const std::string* text : {&row.prompt, &row.answer}) {
    const std::string name = options_.special_tokens ? first_special_name(tokenizer_, *text) : "";
    if (name.empty()) continue;
    row.remarks.insert(reads_names ? fmt::format("note: {} is read as that special token", name)
                                   : fmt::format("warning: {} is spelled out in letters", name));
  }
  // Apart, as in use: a model is given the prompt's tokens and must go on from them.
  const std::vector<Token> prompt = tokenizer_.encode_parts({{row.prompt, reads_names}});
  const std::vector<Token> answer =
      row.prompt.empty() ? tokenizer_.encode_parts({{row.answer, reads_names}})
                         : encode_continuation(tokenizer_, {{row.answer, reads_names}});
  const std::vector<Token>& first = prompt.empty() ? answer : prompt;
  Document document;
  if (const auto start = tokenizer_.start_token();
      start && !(is_current && !first.empty() && first.front() == start)) {
    document.append({&*start, 1}, false);
  }
  document.append(prompt, false);
  document.append(answer, true);
  if (const auto end = tokenizer_.end_token();
      end && !(is_current && !answer.empty() && answer.back() == end)) {
    document.append({&*end, 1}, !row.prompt.empty() || !row.answer.empty());
  }
  if (!document.tokens.empty()) document.is_target[0] = false;  // nothing precedes it
  return document;
}

Document RowEncoder::encode_messages(Row& row) {
  if (!chats_) chats_ = make_chat_writer(tokenizer_, options_);
  Document document = chats_->encode(row.chat.value());
  row.remarks.merge(std::exchange(chats_->remarks, {}));
  return document;
}

Document RowEncoder::encode(const RawRow& raw, Findings& findings) {
  Row row = read_row(raw, options_);
  Document document;
  try {
    document = row.chat ? encode_messages(row) : row.tokens ? *row.tokens : encode_texts(row);
    const int64_t bound = std::max(options_.vocab_size, tokenizer_.vocab_size());
    if (row.tokens &&
        std::ranges::any_of(document.tokens, [&](Token token) { return token >= bound; }))
      fail<InputError>("input_ids go beyond the vocabulary of {}. Use the model's tokenizer.",
                       bound);
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", raw.place, error.what());
  }
  if (!row.is_trained) document.is_target.assign(document.tokens.size(), false);

  findings.note_text(tokenizer_, row.prompt, raw.place);
  findings.note_text(tokenizer_, row.answer, raw.place);
  for (const jinja::Value& message : row.chat ? row.chat->messages : jinja::Items()) {
    for_each_text(message, [&](const jinja::Text& text) {
      findings.note_text(tokenizer_, text.bytes(), raw.place);
      if (const std::string name = first_special_name(tokenizer_, text.bytes()); !name.empty())
        row.remarks.insert(
            fmt::format("warning: {} within a message is spelled out in letters", name));
    });
  }
  findings.note_tokens(document.tokens);
  findings.has_chats |= row.chat.has_value();
  findings.renamed.merge(row.renamed);
  for (const std::string& remark : row.remarks) count_remark(findings.rows_by_remark, remark, 1);
  return document;
}

}  // namespace lockstep
