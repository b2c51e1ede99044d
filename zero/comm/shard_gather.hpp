#pragma once

#include <optional>

#include "zero/comm/message_batch.hpp"
#include "zero/comm/packing.hpp"
#include "zero/storage/state_buffer.hpp"

namespace lockstep::zero {

/// Ranks whose numbers lie at even distances, among them the calling one.
struct RankGroup {
  int size = 1;
  int stride = 1;
  int first = 0;

  /// The group of that shape which has `rank`.
  static RankGroup around(int rank, int size, int stride) {
    return {size, stride, rank - rank / stride % size * stride};
  }
  int rank_at(int member) const { return first + member * stride; }
  int member_of(int rank) const { return (rank - first) / stride; }
};

/// A flat array of which each member of a group has a shard.
struct SpreadArray {
  std::function<Range(int member)> shard_of;
  /// This rank's shard lies in `source`, from `source_begin` on.
  StateBuffer source;
  int64_t source_begin = 0;
  /// Memory for all shards. It is asked for once, as late as can be.
  std::function<Array()> make_whole;
};

/// Brings the shards of a unit's arrays together, in one message for each peer or one collective.
class ShardGather final : public dist::Transfer {
 public:
  /// All of `group` start it together. Those among `askers`, which are ranks in ascending order,
  /// get the whole arrays.
  ShardGather(dist::World& world, RankGroup group, const std::vector<int>& askers,
              std::vector<SpreadArray> arrays, Device device);

  void wait() override;
  /// For an asker, once.
  std::vector<Array> take_wholes();

 private:
  void add_alone(size_t index, const std::vector<int>& askers, MessageBatch& batch);
  void add_packed(const std::vector<int>& askers, Device device, MessageBatch& batch);

  RankGroup group_;
  int member_;
  bool is_for_me_;
  bool is_for_whole_job_;
  std::vector<SpreadArray> arrays_;
  std::vector<Array> wholes_;
  std::vector<size_t> packed_;  // indices of arrays
  std::optional<Packing> packing_;
  Array buffer_;
  std::unique_ptr<dist::Transfer> transfer_;
};

}  // namespace lockstep::zero
