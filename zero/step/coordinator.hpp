#pragma once

#include "zero/comm/gatherer.hpp"
#include "zero/comm/presums.hpp"
#include "zero/comm/reducer.hpp"
#include "zero/comm/static_schedule.hpp"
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
  Reducer& team_reducer() { return team_reducer_; }
  Presums& presums() { return presums_; }
  GradientRouter& router() { return router_; }

  /// Returns the engine's id, which agrees because all ranks make the same engines in one order.
  int32_t add(Accumulation& engine);
  void remove(const Accumulation& engine);
  const std::vector<Accumulation*>& engines() const { return engines_; }

  /// Around a loop over micro-batches, on all ranks at the same exchange. `schedule` is null unless
  /// its graph is static.
  void begin_loop(int team_size, StaticSchedule* schedule);
  /// This rank has nothing more for it.
  void end_rounds();
  void end_loop();
  void abandon_loop() noexcept;
  bool is_static() const { return schedule_ != nullptr; }

  dist::Post post() override;
  void serve(const std::vector<dist::Post>& posts) override;
  void drain() override;

 private:
  dist::World& world_;
  Gatherer gatherer_;
  Presums presums_;
  Reducer reducer_;
  Reducer team_reducer_;
  GradientRouter router_;
  std::vector<Accumulation*> engines_;
  int32_t engines_made_ = 0;
  StaticSchedule* schedule_ = nullptr;
};

}  // namespace lockstep::zero
