#pragma once

#include <algorithm>
#include <vector>

#include "kernels/update/gradient_sums.hpp"
#include "zero/storage/pieces.hpp"

namespace lockstep::zero {

/// Which rank owns which elements of one parameter. Shards are whole chunks of the norm, and there
/// is no padding. They lie in the order of the ranks. With shard groups they lie in the order of
/// the ranks' places in their groups, so that what a member holds is all in one run.
class Partition {
 public:
  Partition() = default;
  /// `owners` is 1 or `ranks`. What they cannot share evenly goes to the shards from number `first`
  /// on, and around.
  Partition(int64_t elements, int ranks, int first, int owners, int shard_group = 1)
      : elements_(elements),
        ranks_(ranks),
        first_(first),
        owners_(owners),
        shard_group_(shard_group) {}

  /// For another tensor with the same owners.
  Partition resized(int64_t elements) const {
    return {elements, ranks_, first_, owners_, shard_group_};
  }

  Range all() const { return {0, elements_}; }
  Range of(int rank) const { return slice(position_of(rank), ranks_); }
  /// One of `slices` runs of equally many shards.
  Range slice(int index, int slices) const {
    const int64_t begin = start(ranks_ / slices * index);
    return {begin, start(ranks_ / slices * (index + 1)) - begin};
  }
  /// About the elements of the largest.
  int64_t largest_slice(int slices) const { return owners_ == 1 ? elements_ : elements_ / slices; }
  /// The one that has the rank's shard.
  int slice_with(int rank, int slices) const { return position_of(rank) / (ranks_ / slices); }

  int64_t chunks() const { return (elements_ + kernels::kNormChunk - 1) / kernels::kNormChunk; }

 private:
  int position_of(int rank) const {
    return rank % shard_group_ * (ranks_ / shard_group_) + rank / shard_group_;
  }

  int64_t start(int position) const {
    if (owners_ == 1) return position > first_ ? elements_ : 0;
    const int64_t longer = chunks() % ranks_;
    const int64_t longer_before = std::clamp<int64_t>(position - first_, 0, longer) +
                                  std::clamp<int64_t>(first_ + longer - ranks_, 0, position);
    return std::min(elements_,
                    (chunks() / ranks_ * position + longer_before) * kernels::kNormChunk);
  }

  int64_t elements_ = 0;
  int ranks_ = 1;
  int first_ = 0;
  int owners_ = 1;
  int shard_group_ = 1;
};

/// Partitions one parameter after another, so that the ranks end up with equal shares.
class Partitioner {
 public:
  explicit Partitioner(int ranks, int shard_group = 1)
      : whole_loads_(ranks), shard_group_(shard_group) {}

  Partition split(int64_t elements) {
    const Partition partition(elements, ranks(), next_, ranks(), shard_group_);
    next_ = static_cast<int>((next_ + partition.chunks()) % ranks());
    return partition;
  }

  /// For an update rule that must see the whole parameter.
  Partition keep_whole(int64_t elements) {
    const auto lightest = std::ranges::min_element(whole_loads_);
    *lightest += elements;
    // The ranks of a group come first, so that a few parameters spread over its members too.
    const auto rank = static_cast<int>(lightest - whole_loads_.begin());
    const int position = Partition(0, ranks(), 0, 1, shard_group_).slice_with(rank, ranks());
    return {elements, ranks(), position, 1, shard_group_};
  }

 private:
  int ranks() const { return static_cast<int>(whole_loads_.size()); }

  std::vector<int64_t> whole_loads_;
  int shard_group_;
  int next_ = 0;
};

}  // namespace lockstep::zero
