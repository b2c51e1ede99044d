#include "data/samples/samples.hpp"

#include <algorithm>

#include "data/samples/sampling.hpp"
#include "runtime/device/varying_size.hpp"

namespace lockstep {
namespace {

class WholeBatches : public Samples {
 public:
  WholeBatches(std::shared_ptr<Samples> inner, int64_t batch)
      : inner_(std::move(inner)), size_((inner_->size() + batch - 1) / batch * batch) {}

  int64_t size() const override { return size_; }
  std::string hash() const override { return inner_->hash(); }
  SampleExtent largest() const override { return inner_->largest(); }
  Sample sample(int64_t number) const override {
    return is_filler(number) ? Sample() : inner_->sample(inner_number(number));
  }
  int64_t length(int64_t number) const override {
    return is_filler(number) ? 0 : inner_->length(inner_number(number));
  }

 private:
  bool is_filler(int64_t number) const { return number % size_ >= inner_->size(); }
  int64_t inner_number(int64_t number) const {
    return number / size_ * inner_->size() + number % size_;
  }

  std::shared_ptr<Samples> inner_;
  int64_t size_;
};

}  // namespace

TokenBatch Samples::load(int64_t first_sample, int64_t count) const {
  check_samples(first_sample, count);
  std::vector<Sample> samples;
  SampleExtent actual{.length = 1};
  for (int64_t i = 0; i < count; ++i) {
    const std::vector<int64_t>& starts = samples.emplace_back(sample(first_sample + i)).starts;
    actual.include({std::ssize(starts), !starts.empty() && starts.back() > 0});
  }
  const SampleExtent longest = largest();
  const auto [length, is_packed] = varying_size(actual, longest);

  Sample all;
  const auto append = [length = length](std::vector<int64_t>& to, const std::vector<int64_t>& row,
                                        int64_t padding) {
    to.insert(to.end(), row.begin(), row.end());
    to.insert(to.end(), length - row.size(), padding);
  };
  for (const Sample& each : samples) {
    append(all.inputs, each.inputs, 0);
    append(all.targets, each.targets, TokenBatch::kNoTarget);
    if (is_packed) append(all.starts, each.starts, std::ssize(each.starts));
  }
  const Shape shape{count, length};
  const int64_t targets = count * length - std::ranges::count(all.targets, TokenBatch::kNoTarget);
  return {.inputs = index_tensor(all.inputs, shape),
          .targets = index_tensor(all.targets, shape),
          .weight = static_cast<double>(targets),
          .document_starts = is_packed ? index_tensor(all.starts, shape) : Tensor()};
}

std::shared_ptr<Samples> in_whole_batches(std::shared_ptr<Samples> samples, int64_t batch) {
  return std::make_shared<WholeBatches>(std::move(samples), batch);
}

}  // namespace lockstep
