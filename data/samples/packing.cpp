// Data sets whose samples are whole documents, several to a sample where they fit. All tables lie
// in stores, so that memory does not grow with the data.
#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "data/samples/samples.hpp"
#include "data/samples/sampling.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

constexpr int64_t kNowhere = -1;

/// Consecutive inputs of one document. The token after each may be its target.
struct Piece {
  int64_t offset;  // among all tokens
  int64_t length;
  int64_t previous = kNowhere;  // in its sample
};

struct PackedSample {
  int64_t last_piece = kNowhere;
  int64_t length = 0;
  int64_t next_with_same_room = kNowhere;
};

struct PackingSummary {
  int64_t targets = 0;
  int64_t split = 0;
  int64_t truncated = 0;
  int64_t left_out = 0;
  uint64_t hash = 0;
  SampleExtent largest;
};

/// Tokens after the last target teach nothing, and neither does a first token as a target.
int64_t useful_inputs(std::span<const MarkedToken> document, int64_t at_most) {
  int64_t inputs = std::min<int64_t>(std::ssize(document) - 1, at_most);
  while (inputs > 0 && !document[inputs].is_target()) --inputs;
  return std::max<int64_t>(inputs, 0);
}

/// Runs record the result, so its definition stays.
uint64_t hash_with(uint64_t hash, std::span<const MarkedToken> document) {
  std::vector<Token> tokens(document.size());
  std::vector<char> marks(document.size());
  std::ranges::transform(document, tokens.begin(), &MarkedToken::token);
  std::ranges::transform(document, marks.begin(), &MarkedToken::is_target);
  hash = XXH3_64bits_withSeed(tokens.data(), tokens.size() * sizeof(Token), hash);
  return XXH3_64bits_withSeed(marks.data(), marks.size(), hash);
}

PackingSummary cut(const Documents& documents, int64_t context, ByteStore& pieces) {
  PackingSummary summary;
  documents.for_each([&](int64_t offset, std::span<const MarkedToken> document) {
    summary.hash = hash_with(summary.hash, document);
    int64_t inputs = useful_inputs(document, INT64_MAX);
    if (inputs > context) {
      // An answer means nothing without its question, but plain text can go on in another sample.
      const bool is_plain = std::ranges::all_of(document.subspan(1), &MarkedToken::is_target);
      ++(is_plain ? summary.split : summary.truncated);
      if (!is_plain) inputs = useful_inputs(document, context);
    }
    if (inputs == 0) {
      ++summary.left_out;
      return;
    }
    for (int64_t begin = 0; begin < inputs; begin += context) {
      pieces.push(Piece{offset + begin, std::min(context, inputs - begin)});
    }
    summary.targets += std::ranges::count_if(document.subspan(1, inputs), &MarkedToken::is_target);
  });
  return summary;
}

class Packer {
 public:
  Packer(const TokenCache::Stores& stores, int64_t context)
      : samples_(*stores[0]), placed_(*stores[1]), context_(context) {}

  void add_in_order(const Piece& piece, bool may_share) {
    const int64_t last = samples_.count<PackedSample>() - 1;
    const bool fits = may_share && last >= 0 &&
                      samples_.get<PackedSample>(last).length + piece.length <= context_;
    place(piece, fits ? last : samples_.push(PackedSample()));
  }

  /// Into the fullest sample that has room for it, and of those the one that has waited longest.
  void add_tightly(const Piece& piece) {
    const auto fullest = by_room_.lower_bound(piece.length);
    const int64_t sample =
        fullest == by_room_.end() ? samples_.push(PackedSample()) : take(fullest);
    const int64_t room = context_ - place(piece, sample);
    if (room == 0) return;
    const auto [queue, is_new] = by_room_.try_emplace(room, Queue{sample, sample});
    if (is_new) return;
    auto waiting = samples_.get<PackedSample>(queue->second.last);
    waiting.next_with_same_room = sample;
    samples_.set(std::exchange(queue->second.last, sample), waiting);
  }

  SampleExtent largest;

 private:
  struct Queue {
    int64_t first;
    int64_t last;
  };

  int64_t take(std::map<int64_t, Queue>::iterator queue) {
    const int64_t sample = queue->second.first;
    queue->second.first = samples_.get<PackedSample>(sample).next_with_same_room;
    if (sample == queue->second.last) by_room_.erase(queue);
    return sample;
  }

  /// Returns the sample's new length.
  int64_t place(Piece piece, int64_t index) {
    const auto sample = samples_.get<PackedSample>(index);
    piece.previous = sample.last_piece;
    const int64_t length = sample.length + piece.length;
    samples_.set(index, PackedSample{placed_.push(piece), length});
    largest.include({length, piece.previous != kNowhere});
    return length;
  }

  ByteStore& samples_;
  ByteStore& placed_;
  int64_t context_;
  std::map<int64_t, Queue> by_room_;
};

PackingSummary plan_samples(const Documents& documents, const PackOptions& options,
                            ByteStore& pieces, const TokenCache::Stores& stores) {
  PackingSummary summary = cut(documents, options.context, pieces);
  Packer packer(stores, options.context);
  const int64_t count = pieces.count<Piece>();
  const uint64_t key = mix(options.seed, kDataStream);
  for (int64_t i = 0; i < count; ++i) {
    if (options.shuffle && options.pack) {
      packer.add_tightly(pieces.get<Piece>(permuted(i, count, key)));
    } else {
      packer.add_in_order(pieces.get<Piece>(i), options.pack);
    }
  }
  summary.largest = packer.largest;
  return summary;
}

class PackedSamples : public Samples {
 public:
  PackedSamples(Documents documents, TokenCache::Stores stores, const PackingSummary& summary,
                const PackOptions& options)
      : documents_(std::move(documents)),
        stores_(std::move(stores)),
        summary_(summary),
        options_(options) {}

  int64_t size() const override { return stores_[0]->count<PackedSample>(); }
  std::string hash() const override { return fmt::format("{:016x}", summary_.hash); }
  SampleExtent largest() const override { return summary_.largest; }
  int64_t length(int64_t number) const override { return entry(number).length; }

  Sample sample(int64_t number) const override {
    const PackedSample packed = entry(number);
    const std::vector<int64_t> blank(packed.length);
    Sample sample{blank, blank, blank};
    int64_t start = packed.length;
    for (int64_t index = packed.last_piece; index != kNowhere;) {
      const auto piece = stores_[1]->get<Piece>(index);
      const std::vector<MarkedToken> tokens = documents_.tokens(piece.offset, piece.length + 1);
      start -= piece.length;
      for (int64_t i = 0; i < piece.length; ++i) {
        const MarkedToken next = tokens[i + 1];
        sample.inputs.at(start + i) = tokens[i].token();
        sample.targets[start + i] = next.is_target() ? next.token() : TokenBatch::kNoTarget;
        sample.starts[start + i] = start;
      }
      index = piece.previous;
    }
    return sample;
  }

 private:
  PackedSample entry(int64_t number) const {
    const int64_t index = number % size();
    const uint64_t key = mix(mix(options_.seed, kDataStream), number / size());
    return stores_[0]->get<PackedSample>(options_.shuffle ? permuted(index, size(), key) : index);
  }

  Documents documents_;
  TokenCache::Stores stores_;
  PackingSummary summary_;
  PackOptions options_;
};

}  // namespace

Packing pack(const Documents& documents, const PackOptions& options, const TokenCache& cache) {
  check_context(options.context);
  const std::string key =
      fmt::format("{} packed {} {} {}", documents.key(), options.context, options.pack,
                  options.shuffle ? std::to_string(options.seed) : "");
  const TokenCache::Entry entry =
      cache.fetch(documents.key().empty() ? "" : key, 2, [&](const TokenCache::Stores& stores) {
        const PackingSummary summary = plan_samples(documents, options, *cache.scratch(), stores);
        return std::string(reinterpret_cast<const char*>(&summary), sizeof summary);
      });
  PackingSummary summary;
  std::memcpy(&summary, entry.summary.data(), std::min(sizeof summary, entry.summary.size()));
  if (summary.targets == 0 && summary.truncated > 0) {
    fail<InputError>(
        "there are no targets: the answers of {} rows start beyond the context of {} tokens. Raise "
        "the context, or shorten the prompts.",
        summary.truncated, options.context);
  }
  if (summary.targets == 0) {
    fail<InputError>(
        "there are no targets in its {} rows. Give them text, a completion or an assistant's "
        "message.",
        documents.size());
  }
  const auto samples = std::make_shared<PackedSamples>(documents, entry.stores, summary, options);
  return {samples, {samples, summary.targets, summary.split, summary.truncated, summary.left_out}};
}

PackedDocuments pack_documents(std::vector<Document> documents, const PackOptions& options) {
  const TokenCache memory;
  const TokenCache::Stores stores{memory.scratch(), memory.scratch()};
  for (size_t index = 0; index < documents.size(); ++index) {
    const Document document = std::move(documents[index]);
    if (document.is_target.size() != document.tokens.size()) {
      fail("pack_documents: document {} has {} tokens, but {} marks of targets", index,
           document.tokens.size(), document.is_target.size());
    }
    Documents::Batch batch;
    batch.add(document);
    batch.append_to(stores);
  }
  return pack(Documents(stores, ""), options, memory).report;
}

std::string PackedDocuments::describe_cuts() const {
  std::string text = fmt::format("{} rows truncated", truncated);
  if (split > 0) text += fmt::format(", {} split", split);
  if (left_out > 0) text += fmt::format(", {} left out for having no target", left_out);
  return text;
}

}  // namespace lockstep
