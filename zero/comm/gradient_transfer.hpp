#pragma once

#include <map>

#include "zero/comm/message_batch.hpp"
#include "zero/comm/packing.hpp"
#include "zero/sharding/parameter.hpp"

namespace lockstep::zero {

/// Who sends which elements of a gradient to whom. A team is the consecutive ranks that share a
/// presum group. Each member sums a slice of its team's gradients, and then sends that on.
struct GradientRoutes {
  int team_size = 1;
  bool within_team = false;

  Range sent_by(const Partition& partition, int rank) const {
    return within_team ? partition.all() : partition.slice(rank % team_size, team_size);
  }
  Range summed_by(const Partition& partition, int rank) const {
    return within_team ? partition.slice(rank % team_size, team_size) : partition.of(rank);
  }
  bool connects(const Partition& partition, int sender, int receiver) const {
    return within_team ? sender / team_size == receiver / team_size
                       : partition.slice_with(receiver, team_size) == sender % team_size;
  }
};

/// Takes the terms of one parameter and pass, in the order in which they are to be added.
using TermSink = std::function<void(Parameter& parameter, int pass, std::vector<Terms> terms)>;

/// The messages that carry some ranks' gradients, one for each unit and peer.
class GradientTransfer {
 public:
  /// What a rank sends: gradients of parameters of one unit.
  struct Load {
    int pass = 0;
    std::vector<Parameter*> parameters;
    DType dtype = DType::float32;
  };

  GradientTransfer(dist::World& world, GradientRoutes routes)
      : world_(world), routes_(routes), batch_(world) {}

  /// First, if this rank is a sender. It gives up each array once that is packed.
  void send(const Load& load, std::vector<Array> gradients, float factor);
  /// Then in the order of the sum: its own terms, and those of other senders that have one load.
  void add_own_terms();
  void receive(const Load& load, std::span<const int> senders, std::span<const float> factors);

  void start() { transfer_ = batch_.start(); }
  void finish(const TermSink& sink);
  void forget(const Parameter& parameter);

 private:
  std::vector<bool> choose_packed_of(const Load& load) const;
  void add_terms(const Load& load, size_t index, Terms terms);

  dist::World& world_;
  GradientRoutes routes_;
  MessageBatch batch_;
  std::unique_ptr<dist::Transfer> transfer_;
  Load own_load_;
  std::vector<Terms> own_terms_;
  std::map<std::pair<int, Parameter::Id>, std::pair<Parameter*, std::vector<Terms>>> terms_;
};

}  // namespace lockstep::zero
