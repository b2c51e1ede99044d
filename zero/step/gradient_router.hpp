#pragma once

#include <map>

#include "zero/comm/reducer.hpp"
#include "zero/step/parameter_sink.hpp"

namespace lockstep::zero {

class BatchLoop;
class Coordinator;

/// Follows the rank's backward passes, and sends each finished gradient on its way: to the reducer
/// inside a loop over micro-batches, and straight to this rank's shard outside, where all ranks
/// compute the same.
class GradientRouter final : public TapeListener {
 public:
  explicit GradientRouter(Coordinator& coordinator) : coordinator_(coordinator) {}

  /// The loop that is running; null for none.
  void follow(BatchLoop* loop) { loop_ = loop; }

  void receive(const ParameterSink& sink, Array contribution);
  void zero_grad(const ParameterSink& sink);

  double begin_pass(const Tensor& loss, bool has_seed,
                    const std::vector<GradientSink*>& sinks) override;
  void end_pass() override;
  void abandon_pass() noexcept override;
  bool defer_running_average(const Tensor& buffer, const Tensor& value, double momentum) override;
  void record_metric(const std::string& name, const Tensor& value) override;

 private:
  enum class Route { discard, own_shard, presum, reducer };
  struct Collecting {
    int64_t missing = 0;
    std::vector<Contribution> contributions;
  };

  /// By which this pass's gradients enter the sums of `engine`.
  float factor_for(const Accumulation& engine) const;

  Coordinator& coordinator_;
  BatchLoop* loop_ = nullptr;
  Route route_ = Route::discard;
  Reducer* reducer_ = nullptr;
  int pass_ = 0;
  float weight_ = 1;
  double loss_scale_ = 1;
  std::vector<Accumulation*> reached_;
  std::map<int32_t, Collecting> collecting_;
};

}  // namespace lockstep::zero
