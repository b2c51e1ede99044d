#pragma once

#include <span>

#include "dist/message_set.hpp"
#include "dist/world.hpp"
#include "zero/sharding/partition.hpp"

namespace lockstep::zero {

/// Collects the messages of one transfer from flat arrays, leaving out empty ones and those to
/// this rank. It counts their traffic.
class MessageBatch {
 public:
  explicit MessageBatch(dist::World& world) : world_(world) {}

  /// Sends each rank its shard of `whole`, or receives each rank's shard into it.
  void send_shards(const Array& whole, const Partition& partition);
  void receive_shards(const Array& whole, const Partition& partition);
  /// `ranks` are in ascending order.
  void send_to(std::span<const int> ranks, const Array& values);
  /// Receives an equal part of `rows` from each of these other ranks.
  void receive_from(std::span<const int> ranks, const Array& rows);

  /// Null if there is nothing to move.
  std::unique_ptr<dist::Transfer> start();

 private:
  void add_shards(std::vector<dist::MessageSet>& sets, const Array& whole,
                  const Partition& partition);

  dist::World& world_;
  std::vector<dist::MessageSet> sends_;
  std::vector<dist::MessageSet> receives_;
};

/// Transfer::wait(), as a span of a profile.
void wait_for(dist::Transfer& transfer);

}  // namespace lockstep::zero
