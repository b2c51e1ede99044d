#pragma once

#include <memory>
#include <string>
#include <vector>

#include "lockstep/autograd/tensor.hpp"
#include "lockstep/data/chat.hpp"
#include "lockstep/data/token_sequence.hpp"

namespace lockstep {

struct TokenBatch {
  static constexpr int64_t kNoTarget = -100;

  Tensor inputs;      // int64 [samples, length]
  Tensor targets;     // the same shape; kNoTarget where nothing is predicted
  double weight = 0;  // the number of targets, for MicroBatch::set_weight
  /// The same shape: where each token's document starts. Undefined if no sample holds several.
  Tensor document_starts;
};

/// Numbered samples of tokens. A sample depends on its number alone, never on earlier calls, so
/// any rank can load any micro-batch and a resumed run needs only its step.
class TokenDataset {
 public:
  virtual ~TokenDataset() = default;

  /// The samples in one epoch.
  virtual int64_t size() const = 0;
  virtual TokenBatch load(int64_t first_sample, int64_t count) const = 0;
  /// Changes whenever the content does.
  virtual std::string hash() const = 0;
};

struct WindowOptions {
  int64_t context = 0;  // tokens a sample
  /// Each epoch cuts the tokens at its own offset, and visits the windows in its own order.
  /// Otherwise sample i of every epoch starts at token i * context.
  bool shuffle = true;
  uint64_t seed = 0;
};

/// Whole windows whose targets are one token on. Sample numbers run on through endless epochs.
std::shared_ptr<TokenDataset> training_windows(TokenSequence tokens, const WindowOptions& options);

/// One epoch of consecutive windows in which every token but the first is a target exactly once.
/// The last window may be short.
std::shared_ptr<TokenDataset> evaluation_windows(TokenSequence tokens, int64_t context);

struct PackOptions {
  int64_t context = 0;  // the most tokens in a sample
  /// Packs the documents in a drawn order, once, and visits the samples in a new order each epoch.
  bool shuffle = true;
  uint64_t seed = 0;
  bool pack = true;  // false gives each document a sample of its own
};

struct PackedDocuments {
  /// Sample numbers run on through endless epochs. A batch is as long as its longest sample.
  std::shared_ptr<TokenDataset> samples;
  int64_t targets = 0;    // in one epoch
  int64_t split = 0;      // documents of targets alone that go on in further samples
  int64_t truncated = 0;  // other documents that lost targets beyond the context
  int64_t left_out = 0;   // documents with no target within the context

  std::string describe_cuts() const;
};

/// Throws InputError if no document has a target.
PackedDocuments pack_documents(std::vector<Document> documents, const PackOptions& options);

}  // namespace lockstep
