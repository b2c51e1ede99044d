#pragma once

#include "dist/world.hpp"
#include "runtime/memory/array.hpp"
#include "zero/storage/pieces.hpp"

namespace lockstep::zero {

/// Collects the messages of one transfer from runs of flat arrays, leaving out empty ones and those
/// to this rank. It counts their traffic. On a device that holds no values nothing moves, but the
/// transfer holds the memory for as long.
class MessageBatch {
 public:
  explicit MessageBatch(dist::World& world) : world_(world) {}

  void send(int peer, const Array& values, Range run);
  void receive(int peer, const Array& values, Range run);
  /// As Transport::start_all_gather().
  void all_gather(const Array& parts);

  /// Null if there is nothing to move.
  std::unique_ptr<dist::Transfer> start();

 private:
  /// False if the array has no values to move.
  bool hold(const Array& values);

  dist::World& world_;
  std::vector<dist::Message> sends_;
  std::vector<dist::Message> receives_;
  std::vector<View> gathers_;
  std::vector<std::shared_ptr<Storage>> held_;
};

/// Transfer::wait(), as a span of a profile.
void wait_for(dist::Transfer& transfer);

}  // namespace lockstep::zero
