// Data sets that cut one long row of tokens into windows.
#include <algorithm>

#include "data/samples/sampling.hpp"
#include "lockstep/data/dataset.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

class Windows : public TokenDataset {
 public:
  TokenBatch load(int64_t first_sample, int64_t count) const override {
    check_samples(first_sample, count);
    std::vector<int64_t> starts(count);
    for (int64_t i = 0; i < count; ++i) starts[i] = start_of(first_sample + i);
    const int64_t length = length_from(*std::min_element(starts.begin(), starts.end()));

    std::vector<int64_t> inputs(count * length, 0);
    std::vector<int64_t> targets(count * length, TokenBatch::kNoTarget);
    int64_t weight = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t own_length = length_from(starts[i]);
      const std::vector<Token> window = tokens_.read(starts[i], own_length + 1);
      std::copy_n(window.begin(), own_length, &inputs[i * length]);
      std::copy_n(window.begin() + 1, own_length, &targets[i * length]);
      weight += own_length;
    }
    const Shape shape{count, length};
    return {index_tensor(inputs, shape), index_tensor(targets, shape), static_cast<double>(weight)};
  }

  std::string hash() const override { return tokens_.hash(); }

 protected:
  Windows(TokenSequence tokens, int64_t context, int64_t least_targets)
      : tokens_(std::move(tokens)), context_(context) {
    check_context(context);
    if (target_count() < least_targets) {
      fail<InputError>("the data is too short: it has {} tokens, and one sample needs {}",
                       tokens_.size(), least_targets + 1);
    }
  }

  virtual int64_t start_of(int64_t sample) const = 0;

  int64_t context() const { return context_; }
  int64_t target_count() const { return tokens_.size() - 1; }

 private:
  int64_t length_from(int64_t start) const { return std::min(context_, target_count() - start); }

  TokenSequence tokens_;
  int64_t context_;
};

class OrderedWindows : public Windows {
 public:
  OrderedWindows(TokenSequence tokens, int64_t context)
      : Windows(std::move(tokens), context, context) {}

  int64_t size() const override { return target_count() / context(); }

 private:
  int64_t start_of(int64_t sample) const override { return sample % size() * context(); }
};

class ShuffledWindows : public Windows {
 public:
  ShuffledWindows(TokenSequence tokens, int64_t context, uint64_t seed)
      : Windows(std::move(tokens), context, context), key_(mix(seed, kDataStream)) {}

  /// Leaves room for every offset within a window, so that all epochs have the same size.
  int64_t size() const override {
    return std::max<int64_t>(1, (target_count() - context() + 1) / context());
  }

 private:
  int64_t start_of(int64_t sample) const override {
    const uint64_t epoch_key = mix(key_, sample / size());
    const auto spare_tokens = static_cast<uint64_t>(target_count() - size() * context());
    const auto offset = static_cast<int64_t>(mix(epoch_key, 0) % (spare_tokens + 1));
    return offset + permuted(sample % size(), size(), mix(epoch_key, 1)) * context();
  }

  uint64_t key_;
};

class EvaluationWindows : public Windows {
 public:
  EvaluationWindows(TokenSequence tokens, int64_t context)
      : Windows(std::move(tokens), context, 1) {}

  int64_t size() const override { return (target_count() + context() - 1) / context(); }

 private:
  int64_t start_of(int64_t sample) const override {
    if (sample >= size()) fail("load: there is no sample {} among {} windows", sample, size());
    return sample * context();
  }
};

}  // namespace

std::shared_ptr<TokenDataset> training_windows(TokenSequence tokens, const WindowOptions& options) {
  if (!options.shuffle) return std::make_shared<OrderedWindows>(std::move(tokens), options.context);
  return std::make_shared<ShuffledWindows>(std::move(tokens), options.context, options.seed);
}

std::shared_ptr<TokenDataset> evaluation_windows(TokenSequence tokens, int64_t context) {
  return std::make_shared<EvaluationWindows>(std::move(tokens), context);
}

}  // namespace lockstep
