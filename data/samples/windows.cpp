// Data sets that cut one long row of tokens into windows.
#include <algorithm>

#include "data/samples/samples.hpp"
#include "data/samples/sampling.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

class Windows : public Samples {
 public:
  Sample sample(int64_t number) const override {
    const std::vector<Token> window = tokens_.read(start_of(number), length(number) + 1);
    return {{window.begin(), window.end() - 1},
            {window.begin() + 1, window.end()},
            std::vector<int64_t>(window.size() - 1)};
  }
  int64_t length(int64_t number) const override { return length_from(start_of(number)); }
  SampleExtent largest() const override { return {length_from(0)}; }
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

std::shared_ptr<Samples> windows_to_train(TokenSequence tokens, const WindowOptions& options) {
  if (!options.shuffle) return std::make_shared<OrderedWindows>(std::move(tokens), options.context);
  return std::make_shared<ShuffledWindows>(std::move(tokens), options.context, options.seed);
}

std::shared_ptr<Samples> windows_to_evaluate(TokenSequence tokens, int64_t context) {
  return std::make_shared<EvaluationWindows>(std::move(tokens), context);
}

std::shared_ptr<TokenDataset> training_windows(TokenSequence tokens, const WindowOptions& options) {
  return windows_to_train(std::move(tokens), options);
}

std::shared_ptr<TokenDataset> evaluation_windows(TokenSequence tokens, int64_t context) {
  return windows_to_evaluate(std::move(tokens), context);
}

}  // namespace lockstep
