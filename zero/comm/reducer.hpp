#pragma once

#include <map>
#include <optional>
#include <set>

#include "dist/wire.hpp"
#include "dist/world.hpp"
#include "zero/comm/gradient_transfer.hpp"

namespace lockstep::zero {

/// One parameter's gradient from one micro-batch, or this rank's slice of a presummed group's.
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
///
/// A second reducer does the same within a team, for the terms of a presum group.
class Reducer {
 public:
  Reducer(dist::World& world, bool within_team, TermSink sink);

  void add(Parameter& parameter, int32_t engine);
  void remove(const Parameter& parameter);

  /// For a loop. All ranks give the same.
  void set_team_size(int size) { routes_.team_size = size; }
  void begin_round(int64_t round);
  /// Begins it too, and returns once all earlier rounds of all ranks have been added.
  void wait_for_round(int64_t round);
  /// Says which units this pass of the round will contribute to.
  void begin_pass(int pass, const std::set<int32_t>& units);
  /// One unit's contributions, which may be none. Returns when they are on their way.
  void contribute(int32_t unit, std::vector<Contribution> contributions, float factor);
  /// This rank has nothing more for the loop.
  void end_rounds();
  /// Once all ranks have ended theirs.
  void reset();

  void post(dist::Writer& schedule, dist::Writer& values);
  void serve(std::vector<dist::Reader>& schedules, std::vector<dist::Reader>& values);
  void drain();

 private:
  static constexpr int64_t kDone = INT64_MAX;

  struct Position {
    int64_t round = 0;
    int64_t pass = -1;
  };
  struct Offer {
    int32_t unit = 0;
    DType dtype = DType::float32;
    std::vector<int32_t> indices;  // of the parameters in the unit

    bool operator==(const Offer&) const = default;
  };
  struct Peer {
    Position position;
    std::vector<int32_t> units_to_come;  // in ascending order
    std::optional<Offer> offer;
    float factor = 0;  // of its latest offer

    bool may_contribute(int64_t pass, int32_t unit) const {
      return position.pass < pass ||
             (position.pass == pass && std::ranges::binary_search(units_to_come, unit));
    }
    void cross_off(int32_t unit) {
      const auto [first, last] = std::equal_range(units_to_come.begin(), units_to_come.end(), unit);
      units_to_come.erase(first, last);
    }
  };
  struct Known {
    Parameter* parameter;
    int32_t engine;
  };

  /// Those that take part are consecutive.
  int rank_count() const { return routes_.within_team ? routes_.team_size : world_.size(); }
  int first_rank() const { return world_.rank() / rank_count() * rank_count(); }
  int64_t number_of(int rank) const { return peers_[rank].position.round * rank_count() + rank; }
  /// Of these ranks, in the order of their numbers, those whose offers may go now.
  std::vector<int> take_turns(const std::vector<int>& in_order);
  void start(const std::vector<int>& senders);
  GradientTransfer::Load load_of(const Peer& sender) const;

  dist::World& world_;
  GradientRoutes routes_;
  TermSink sink_;
  std::map<Parameter::Id, Known> parameters_;
  std::vector<Peer> peers_;  // as all ranks know them

  Peer mine_;
  bool units_changed_ = false;
  bool offer_posted_ = false;
  /// A factor is posted only when it can have changed: for another pass or engine.
  bool factor_posted_ = false;
  int32_t factor_engine_ = -1;
  std::vector<Array> offered_;

  std::unique_ptr<GradientTransfer> transfer_;
};

}  // namespace lockstep::zero
