#pragma once

#include "zero/gatherer.hpp"
#include "zero/pass_router.hpp"
#include "zero/reducer.hpp"

namespace lockstep::zero {

/// One for each rank, shared by all its engines: what the rank does for the others in an exchange.
class Coordinator final : public dist::Service {
 public:
  /// The calling rank's.
  static Coordinator& current();

  explicit Coordinator(dist::World& world);
  ~Coordinator() override;

  dist::World& world() const { return world_; }
  Gatherer& gatherer() { return gatherer_; }
  Reducer& reducer() { return reducer_; }
  PassRouter& router() { return router_; }

  /// These give out ids, which agree because all ranks make the same engines in the same order.
  void add(EngineState& engine);
  void add(const std::shared_ptr<Unit>& unit);
  void remove(const EngineState& engine);
  const std::vector<EngineState*>& engines() const { return engines_; }

  std::string post() override;
  void serve(const std::vector<std::string>& posts) override;
  void settle() override;

 private:
  dist::World& world_;
  Gatherer gatherer_;
  Reducer reducer_;
  PassRouter router_;
  std::vector<EngineState*> engines_;
  int32_t engines_made_ = 0;
  int32_t units_made_ = 0;
};

}  // namespace lockstep::zero
