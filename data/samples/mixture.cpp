// Weighted mixtures. Which sample stands at a position depends on the seed and that position alone.
#include "data/samples/samples.hpp"
#include "data/samples/sampling.hpp"

namespace lockstep {
namespace {

/// Each source in turn takes its share of the positions that those before it have left, as evenly
/// as a line is drawn on a grid. The count that it has taken so far is then known in closed form.
class MixedSamples : public Samples {
 public:
  MixedSamples(std::vector<WeightedSamples> sources, uint64_t seed)
      : sources_(std::move(sources)), shares_(sources_.size()), key_(mix(seed, kDataStream)) {
    double rest = 0;
    for (size_t i = sources_.size(); i-- > 0;) {
      rest += sources_[i].weight;
      shares_[i] = static_cast<uint64_t>(sources_[i].weight / rest * static_cast<double>(kWhole));
      size_ += sources_[i].samples->size();
      largest_.include(sources_[i].samples->largest());
    }
  }

  int64_t size() const override { return size_; }
  SampleExtent largest() const override { return largest_; }
  std::string hash() const override {
    std::string hashes;
    for (const WeightedSamples& source : sources_) hashes += source.samples->hash();
    return hash_of_text(hashes).substr(0, 16);
  }
  Sample sample(int64_t number) const override {
    const Samples& source = locate(number);
    return source.sample(number);
  }
  int64_t length(int64_t number) const override {
    const Samples& source = locate(number);
    return source.length(number);
  }

 private:
  static constexpr uint64_t kWhole = uint64_t{1} << 52;

  /// `number` becomes that within the source.
  const Samples& locate(int64_t& number) const {
    for (size_t i = 0;; ++i) {
      const auto taken_before = [&](int64_t position) {
        return static_cast<int64_t>(
            (static_cast<__uint128_t>(position) * shares_[i] + mix(key_, i) % kWhole) / kWhole);
      };
      const int64_t taken = taken_before(number);
      if (taken_before(number + 1) > taken) {  // always so for the last
        number = taken;
        return *sources_[i].samples;
      }
      number -= taken;
    }
  }

  std::vector<WeightedSamples> sources_;
  std::vector<uint64_t> shares_;  // of kWhole
  uint64_t key_;
  int64_t size_ = 0;
  SampleExtent largest_;
};

}  // namespace

std::shared_ptr<Samples> mixture_of(std::vector<WeightedSamples> sources, uint64_t seed) {
  return std::make_shared<MixedSamples>(std::move(sources), seed);
}

}  // namespace lockstep
