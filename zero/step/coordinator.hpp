#pragma once

#include "zero/comm/gatherer.hpp"
#include "zero/comm/reducer.hpp"
#include "zero/step/accumulation.hpp"
#include "zero/step/gradient_router.hpp"

namespace lockstep::zero {

/// One for each rank, shared by all its engines: what the rank does for the others in an exchange.
class Coordinator final : public dist::Service {
 public:
  /// The calling rank's. Its world owns it, until the job ends.
  static std::shared_ptr<Coordinator> current();

  explicit Coordinator(dist::World& world);
  ~Coordinator() override;

  dist::World& world() const { return world_; }
  Gatherer& gatherer() { return gatherer_; }
  Reducer& reducer() { return reducer_; }
  GradientRouter& router() { return router_; }

  /// Returns the engine's id, which agrees because all ranks make the same engines in one order.
  int32_t add(Accumulation& engine);
  void remove(const Accumulation& engine);
  const std::vector<Accumulation*>& engines() const { return engines_; }

  std::string post() override;
  void serve(const std::vector<std::string>& posts) override;
  void drain() override;

 private:
  dist::World& world_;
  Gatherer gatherer_;
  Reducer reducer_;
  GradientRouter router_;
  std::vector<Accumulation*> engines_;
  int32_t engines_made_ = 0;
};

}  // namespace lockstep::zero
