#pragma once

#include <algorithm>
#include <vector>

#include "kernels/update/gradient_sums.hpp"
#include "zero/storage/pieces.hpp"

namespace lockstep::zero {

/// Which rank owns which elements of one parameter. Shards are whole chunks of the norm, and there
/// is no padding.
class Partition {
 public:
  Partition() = default;
  /// The chunks go in order to `owners` ranks, from `first_rank` on and around.
  Partition(int64_t elements, int ranks, int first_rank, int owners)
      : elements_(elements), ranks_(ranks), first_rank_(first_rank), owners_(owners) {}

  Range all() const { return {0, elements_}; }
  Range of(int rank) const {
    const int position = (rank - first_rank_ + ranks_) % ranks_;
    const int64_t begin = start(position);
    return {begin, start(position + 1) - begin};
  }
  int64_t chunks() const { return (elements_ + kernels::kNormChunk - 1) / kernels::kNormChunk; }

 private:
  int64_t start(int position) const {
    const int64_t chunk =
        chunks() / owners_ * position + std::min<int64_t>(position, chunks() % owners_);
    return std::min(elements_, chunk * kernels::kNormChunk);
  }

  int64_t elements_ = 0;
  int ranks_ = 1;
  int first_rank_ = 0;
  int owners_ = 1;
};

/// Partitions one parameter after another, so that the ranks end up with equal shares.
class Partitioner {
 public:
  explicit Partitioner(int ranks) : whole_loads_(ranks) {}

  Partition split(int64_t elements) {
    const Partition partition(elements, ranks(), next_rank_, ranks());
    next_rank_ = static_cast<int>((next_rank_ + partition.chunks()) % ranks());
    return partition;
  }
  /// For an update rule that must see the whole parameter.
  Partition keep_whole(int64_t elements) {
    const auto lightest = std::ranges::min_element(whole_loads_);
    *lightest += elements;
    return {elements, ranks(), static_cast<int>(lightest - whole_loads_.begin()), 1};
  }

 private:
  int ranks() const { return static_cast<int>(whole_loads_.size()); }

  std::vector<int64_t> whole_loads_;
  int next_rank_ = 0;
};

}  // namespace lockstep::zero
