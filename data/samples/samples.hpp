// Data sets that can give one sample at a time, and so can be mixed.
#pragma once

#include "data/tokens/documents.hpp"
#include "lockstep/data/dataset.hpp"

namespace lockstep {

struct Sample {
  std::vector<int64_t> inputs;
  std::vector<int64_t> targets;
  std::vector<int64_t> starts;  // of each token's document
};

struct SampleExtent {
  int64_t length = 0;
  bool is_packed = false;  // it holds several documents

  void include(const SampleExtent& other) {
    length = std::max(length, other.length);
    is_packed |= other.is_packed;
  }
};

class Samples : public TokenDataset {
 public:
  /// A batch is as long as its longest sample.
  TokenBatch load(int64_t first_sample, int64_t count) const final;

  virtual Sample sample(int64_t number) const = 0;
  virtual int64_t length(int64_t number) const = 0;
  virtual SampleExtent largest() const = 0;
};

/// As training_windows() and evaluation_windows().
std::shared_ptr<Samples> windows_to_train(TokenSequence tokens, const WindowOptions& options);
std::shared_ptr<Samples> windows_to_evaluate(TokenSequence tokens, int64_t context);

struct Packing {
  std::shared_ptr<Samples> samples;
  PackedDocuments report;
};

/// As pack_documents(). Which rows share a sample is kept in the cache too.
Packing pack(const Documents& documents, const PackOptions& options, const TokenCache& cache);

struct WeightedSamples {
  std::shared_ptr<Samples> samples;
  double weight;
};

/// Each source supplies its share of the weights, evenly spread, and runs through epochs of its
/// own. An epoch of the mixture has as many samples as all sources together.
std::shared_ptr<Samples> mixture_of(std::vector<WeightedSamples> sources, uint64_t seed);

/// Fills each epoch up to a multiple of `batch` with empty samples, so that no step spans two.
std::shared_ptr<Samples> in_whole_batches(std::shared_ptr<Samples> samples, int64_t batch);

}  // namespace lockstep
