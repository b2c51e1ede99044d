#pragma once

#include <map>
#include <optional>
#include <set>

#include "dist/wire.hpp"
#include "dist/world.hpp"
#include "zero/comm/message_batch.hpp"
#include "zero/sharding/parameter.hpp"

namespace lockstep::zero {

/// One parameter's whole gradient from one micro-batch, or from one presummed group of them.
struct Contribution {
  Parameter* parameter;
  Array values;
};

/// Carries contributions to the ranks that own their shards, which add them in global order.
///
/// In round n, rank r of W works on number n W + r. All ranks follow from the posts where each
/// stands, and so agree on when a contribution's turn has come: when no earlier one can still reach
/// the same accumulators. Its sender waits for that. Only later numbers wait for earlier ones, so
/// this cannot deadlock, whatever graphs the ranks run.
class Reducer {
 public:
  explicit Reducer(dist::World& world);

  void add(Parameter& parameter);
  void remove(const Parameter& parameter);

  void begin_round(int64_t round);
  /// Says which units this pass of the round will contribute to.
  void begin_pass(int pass, const std::set<int32_t>& units);
  /// One unit's contributions, which may be none. Returns when they are on their way.
  void contribute(int32_t unit, std::vector<Contribution> contributions, float weight);
  /// This rank has nothing more for the loop.
  void end_rounds();
  /// Once all ranks have ended theirs.
  void reset();

  void post(dist::Writer& post);
  void serve(std::vector<dist::Reader>& posts);
  void drain();

 private:
  static constexpr int64_t kDone = INT64_MAX;

  struct Position {
    int64_t round = 0;
    int64_t pass = -1;
  };
  struct Offer {
    int32_t unit = 0;
    float weight = 0;
    std::vector<int32_t> indices;  // of the parameters in the unit
  };
  struct Peer {
    Position position;
    std::vector<int32_t> units_to_come;  // in ascending order
    std::optional<Offer> offer;

    bool may_contribute(int64_t pass, int32_t unit) const {
      return position.pass < pass ||
             (position.pass == pass && std::ranges::binary_search(units_to_come, unit));
    }
    void cross_off(int32_t unit) {
      const auto [first, last] = std::equal_range(units_to_come.begin(), units_to_come.end(), unit);
      units_to_come.erase(first, last);
    }
  };
  struct Arrival {
    Parameter* parameter;
    int pass;
    std::vector<Terms> terms;
  };

  int64_t number_of(int rank) const { return peers_[rank].position.round * world_.size() + rank; }
  /// Of these ranks, in the order of their numbers, those whose offers may go now.
  std::vector<int> take_turns(const std::vector<int>& in_order);
  void start(const std::vector<int>& senders);
  /// Adds the messages for one parameter, and returns the terms that its shard will then have.
  std::vector<Terms> route(Parameter& parameter, const std::vector<int>& senders,
                           MessageBatch& batch);

  dist::World& world_;
  std::map<Parameter::Id, Parameter*> parameters_;
  std::vector<Peer> peers_;  // as all ranks know them

  Peer mine_;
  bool units_changed_ = false;
  bool offer_posted_ = false;
  std::vector<Contribution> offered_;

  std::unique_ptr<dist::Transfer> transfer_;
  std::vector<Arrival> arrivals_;
};

}  // namespace lockstep::zero
