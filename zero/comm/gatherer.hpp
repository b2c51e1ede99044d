#pragma once

#include <map>

#include "dist/wire.hpp"
#include "dist/world.hpp"
#include "zero/comm/shard_gather.hpp"
#include "zero/sharding/unit.hpp"

namespace lockstep::zero {

/// Makes sharded and offloaded units whole while ops use them. It holds the unit in use and the one
/// expected next, and lets go only when another is used, so the peak does not depend on timing.
class Gatherer final : public UnitSource {
 public:
  explicit Gatherer(dist::World& world) : world_(world) {}
  ~Gatherer() override;

  void add(const std::shared_ptr<Unit>& unit) override;
  void gather(const std::shared_ptr<Unit>& unit) override {
    if (unit.get() != current_) switch_to(unit);
  }
  void wait_for_readers(const Weights& weights) override;
  Array gather_master(const Weights& weights, const char* verb) override;

  void set_going_backward(bool backward);
  void release_all();

  /// Unit::expected_next, by unit.
  using Expectations = std::map<int32_t, std::array<int32_t, 2>>;
  Expectations expectations() const;
  void expect(const Expectations& expectations);

  /// Without `may_retire`, the post has only what follows from the graph.
  void post(dist::Writer& post, bool may_retire);
  void serve(std::vector<dist::Reader>& posts);
  void drain();

 private:
  struct Known {
    std::weak_ptr<Unit> unit;
    /// A rank keeps its shards until no rank can ask for them any more.
    std::shared_ptr<Unit> served;
    bool retired_here = false;
    int retired_ranks = 0;
  };
  struct UnderWay {
    int32_t unit;
    std::shared_ptr<dist::Transfer> transfer;
  };

  void switch_to(const std::shared_ptr<Unit>& unit);
  std::shared_ptr<Unit> find(int32_t id) const;
  bool is_gathered(const Unit& unit) const;
  void release_except(const Unit* kept, const Unit* also_kept);
  void start(const std::shared_ptr<Unit>& unit, const std::vector<int>& askers);
  void start_alone(const std::shared_ptr<Unit>& unit);
  void finish(const Unit* only);
  /// Finishes the unit's gather, and gives it the arrays.
  void open(Unit& unit);

  dist::World& world_;
  std::map<int32_t, Known> units_;
  int32_t units_made_ = 0;
  std::vector<std::shared_ptr<Unit>> gathered_;
  Unit* current_ = nullptr;
  bool backward_ = false;
  std::vector<int32_t> wanted_;
  std::vector<int32_t> retired_;
  std::vector<UnderWay> under_way_;
  /// A unit that is fetched ahead stays packed until it is used, and so takes its size only once.
  std::map<int32_t, std::shared_ptr<ShardGather>> unopened_;
};

}  // namespace lockstep::zero
