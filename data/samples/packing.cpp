// Data sets whose samples are whole documents, several to a sample where they fit.
#include <xxhash.h>

#include <algorithm>
#include <map>

#include "data/samples/sampling.hpp"
#include "lockstep/data/dataset.hpp"
#include "runtime/device/varying_size.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

/// Consecutive inputs of one document. The token after each may be its target.
struct Piece {
  size_t document;
  int64_t begin;
  int64_t length;
};
using Sample = std::vector<Piece>;

/// Tokens after the last target teach nothing, and neither does a first token as a target.
int64_t useful_inputs(const Document& document, int64_t at_most) {
  int64_t inputs = std::min(std::ssize(document.tokens) - 1, at_most);
  while (inputs > 0 && !document.is_target[inputs]) --inputs;
  return std::max<int64_t>(inputs, 0);
}

std::vector<Piece> cut(const std::vector<Document>& documents, int64_t context,
                       PackedDocuments& report) {
  std::vector<Piece> pieces;
  for (size_t index = 0; index < documents.size(); ++index) {
    const Document& document = documents[index];
    if (document.is_target.size() != document.tokens.size()) {
      fail("pack_documents: document {} has {} tokens, but {} marks of targets", index,
           document.tokens.size(), document.is_target.size());
    }
    int64_t inputs = useful_inputs(document, INT64_MAX);
    if (inputs > context) {
      // An answer means nothing without its question, but plain text can go on in another sample.
      const auto& marks = document.is_target;
      const bool is_plain = std::find(marks.begin() + 1, marks.end(), false) == marks.end();
      ++(is_plain ? report.split : report.truncated);
      if (!is_plain) inputs = useful_inputs(document, context);
    }
    if (inputs == 0) ++report.left_out;
    for (int64_t begin = 0; begin < inputs; begin += context) {
      pieces.push_back({index, begin, std::min(context, inputs - begin)});
    }
    if (inputs == 0) continue;
    const auto first = document.is_target.begin() + 1;
    report.targets += std::count(first, first + inputs, true);
  }
  return pieces;
}

std::vector<Sample> pack_in_order(const std::vector<Piece>& pieces, const PackOptions& options) {
  std::vector<Sample> samples;
  int64_t room = 0;
  for (const Piece& piece : pieces) {
    if (piece.length > room || !options.pack) {
      samples.emplace_back();
      room = options.context;
    }
    samples.back().push_back(piece);
    room -= piece.length;
  }
  return samples;
}

/// Each piece, in a drawn order, goes into the fullest sample that has room for it.
std::vector<Sample> pack_tightly(const std::vector<Piece>& pieces, int64_t context, uint64_t key) {
  std::vector<Sample> samples;
  std::multimap<int64_t, size_t> by_room;
  for (int64_t i = 0; i < std::ssize(pieces); ++i) {
    const Piece& piece = pieces[permuted(i, std::ssize(pieces), key)];
    auto chosen = by_room.lower_bound(piece.length);
    if (chosen == by_room.end()) {
      chosen = by_room.emplace(context, samples.size());
      samples.emplace_back();
    }
    const auto [room, sample] = *chosen;
    by_room.erase(chosen);
    samples[sample].push_back(piece);
    if (room > piece.length) by_room.emplace(room - piece.length, sample);
  }
  return samples;
}

struct Extent {
  int64_t length = 0;
  bool is_packed = false;

  void include(const Sample& sample) {
    int64_t own_length = 0;
    for (const Piece& piece : sample) own_length += piece.length;
    length = std::max(length, own_length);
    is_packed |= sample.size() > 1;
  }
};

class PackedSamples : public TokenDataset {
 public:
  PackedSamples(std::vector<Document> documents, std::vector<Sample> samples,
                std::optional<uint64_t> shuffle_key)
      : documents_(std::move(documents)), samples_(std::move(samples)), key_(shuffle_key) {
    for (const Sample& each : samples_) largest_.include(each);
  }

  int64_t size() const override { return std::ssize(samples_); }

  TokenBatch load(int64_t first_sample, int64_t count) const override {
    check_samples(first_sample, count);
    Extent extent;
    for (int64_t i = 0; i < count; ++i) extent.include(sample(first_sample + i));
    const auto [length, is_packed] = varying_size(extent, largest_);

    Rows rows;
    for (int64_t i = 0; i < count; ++i) add_row(sample(first_sample + i), length, rows);
    const Shape shape{count, length};
    const auto ignored =
        std::count(rows.targets.begin(), rows.targets.end(), TokenBatch::kNoTarget);
    return {.inputs = index_tensor(rows.inputs, shape),
            .targets = index_tensor(rows.targets, shape),
            .weight = static_cast<double>(count * length - ignored),
            .document_starts = is_packed ? index_tensor(rows.starts, shape) : Tensor()};
  }

  std::string hash() const override {
    uint64_t hash = 0;
    for (const Document& document : documents_) {
      const std::vector<char> marks(document.is_target.begin(), document.is_target.end());
      hash = XXH3_64bits_withSeed(document.tokens.data(), marks.size() * sizeof(Token), hash);
      hash = XXH3_64bits_withSeed(marks.data(), marks.size(), hash);
    }
    return fmt::format("{:016x}", hash);
  }

 private:
  struct Rows {
    std::vector<int64_t> inputs, targets, starts;

    void add(int64_t input, int64_t target, int64_t start) {
      inputs.push_back(input);
      targets.push_back(target);
      starts.push_back(start);
    }
  };

  const Sample& sample(int64_t number) const {
    const int64_t index = number % size();
    return samples_[key_ ? permuted(index, size(), mix(*key_, number / size())) : index];
  }

  void add_row(const Sample& sample, int64_t length, Rows& rows) const {
    int64_t start = 0;
    for (const auto& [index, begin, count] : sample) {
      const Document& document = documents_[index];
      for (int64_t next = begin + 1; next <= begin + count; ++next) {
        rows.add(document.tokens[next - 1],
                 document.is_target[next] ? document.tokens[next] : TokenBatch::kNoTarget, start);
      }
      start += count;
    }
    for (int64_t padding = start; padding < length; ++padding) {
      rows.add(0, TokenBatch::kNoTarget, start);
    }
  }

  std::vector<Document> documents_;
  std::vector<Sample> samples_;
  std::optional<uint64_t> key_;
  Extent largest_;
};

}  // namespace

PackedDocuments pack_documents(std::vector<Document> documents, const PackOptions& options) {
  check_context(options.context);
  PackedDocuments result;
  const std::vector<Piece> pieces = cut(documents, options.context, result);
  if (pieces.empty() && result.truncated > 0) {
    fail<InputError>(
        "there are no targets: the answers of {} rows start beyond the context of {} tokens. Raise "
        "the context, or shorten the prompts.",
        result.truncated, options.context);
  }
  if (pieces.empty()) {
    fail<InputError>(
        "there are no targets in its {} rows. Give them text, a completion or an assistant's "
        "message.",
        documents.size());
  }
  const uint64_t key = mix(options.seed, kDataStream);
  std::vector<Sample> samples = options.shuffle && options.pack
                                    ? pack_tightly(pieces, options.context, key)
                                    : pack_in_order(pieces, options);
  result.samples =
      std::make_shared<PackedSamples>(std::move(documents), std::move(samples),
                                      options.shuffle ? std::optional(key) : std::nullopt);
  return result;
}

std::string PackedDocuments::describe_cuts() const {
  std::string text = fmt::format("{} rows truncated", truncated);
  if (split > 0) text += fmt::format(", {} split", split);
  if (left_out > 0) text += fmt::format(", {} left out for having no target", left_out);
  return text;
}

}  // namespace lockstep
