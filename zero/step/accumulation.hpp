#pragma once

#include <deque>
#include <map>

#include "zero/comm/static_schedule.hpp"
#include "zero/sharding/sharded_model.hpp"
#include "zero/step/loss_scaler.hpp"
#include "zero/step/parameter_sink.hpp"

namespace lockstep::zero {

class Coordinator;
struct MicroBatchRecord;

/// What backward passes gather for one engine's next step: the gradients of its model, and the
/// totals that go with them. It is all that passes and loops know of an engine.
class Accumulation {
 public:
  /// For each parameter that a loop's micro-batches cleared, the first pass that still counts.
  using FirstPasses = std::map<Parameter::Id, int>;

  /// While it lives, the model's gradients come here.
  Accumulation(const ShardedModel& model, LossScaler& scaler,
               const std::shared_ptr<Coordinator>& coordinator);
  ~Accumulation();
  Accumulation(const Accumulation&) = delete;
  Accumulation& operator=(const Accumulation&) = delete;

  /// The same on all ranks.
  int32_t engine_id() const { return engine_id_; }
  const ShardedModel& model() const { return model_; }
  LossScaler& scaler() const { return scaler_; }
  bool job_has_ended() const { return coordinator_.expired(); }
  /// Throws if the job has ended.
  Coordinator& coordinator() const;

  double loss() const { return totals_.loss; }
  double weight() const { return totals_.weight; }
  /// The engine's own loops since its last step.
  int64_t loops() const { return loops_; }

  /// The largest loss scale of the passes that gave these gradients.
  double applied_scale() const { return totals_.applied_scale; }
  /// By which its sums are scaled in a loop whose owner has `owners_scale`.
  double scale_in_loop(double owners_scale) const {
    return scaler_.is_used() ? scaler_.scale() : owners_scale;
  }

  /// Of its last own loop.
  const std::map<std::string, double>& metrics() const { return metrics_; }
  void set_metrics(std::map<std::string, double> metrics) { metrics_ = std::move(metrics); }

  /// That of its next own loop; null unless ranks follow one.
  StaticSchedule* static_schedule() {
    return model_.layout().static_graph && model_.ranks() > 1 ? &schedules_[loops_] : nullptr;
  }

  void add_pass_outside_loop(double loss, double scale);
  void begin_own_loop();
  void end_own_loop() { ++loops_; }
  /// Ends any engine's loop: normalises the sums, and adds them to the gradients.
  void close_loop(const std::vector<MicroBatchRecord>& records, const FirstPasses& first_passes,
                  double owners_scale);
  /// A backward pass threw, or a loop was left early.
  void interrupt() { totals_.is_interrupted = true; }
  void require_uninterrupted() const;
  /// Outside a loop.
  void zero_grad(Parameter& parameter);
  /// Forgets the totals, after a step or for a checkpoint that has been loaded.
  void restart(int64_t loops = 0);

 private:
  struct Totals {
    double loss = 0;
    double weight = 0;
    double applied_scale = 0;
    bool is_interrupted = false;
  };

  const ShardedModel& model_;
  LossScaler& scaler_;
  std::weak_ptr<Coordinator> coordinator_;
  std::deque<ParameterSink> sinks_;
  int32_t engine_id_;
  Totals totals_;
  int64_t loops_ = 0;
  std::map<int64_t, StaticSchedule> schedules_;  // by the loop of a step
  std::map<std::string, double> metrics_;
};

}  // namespace lockstep::zero
