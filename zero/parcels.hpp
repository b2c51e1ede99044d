#pragma once

#include <span>

#include "dist/world.hpp"
#include "runtime/array.hpp"
#include "zero/partition.hpp"

namespace lockstep::zero {

/// Collects the messages of one transfer from flat arrays, leaving out empty ones and those to
/// this rank. On the meta device it only counts them and holds their memory for as long, which
/// costs the same for any number of ranks.
class Parcels {
 public:
  explicit Parcels(dist::World& world) : world_(world) {}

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
  void add_shards(std::vector<dist::Message>& messages, const Array& whole,
                  const Partition& partition);

  dist::World& world_;
  std::vector<dist::Message> sends_;
  std::vector<dist::Message> receives_;
  std::vector<Array> only_held_;
};

/// Transfer::wait(), as a span of a profile.
void wait_for(dist::Transfer& transfer);

}  // namespace lockstep::zero
