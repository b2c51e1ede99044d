// All that autograd knows of engines.
#pragma once

#include "autograd/tape/arrays.hpp"

namespace lockstep {

/// Takes a leaf's gradients in place of its grad().
class GradientSink {
 public:
  virtual ~GradientSink() = default;
  /// The fp32 sum of all uses in this pass, which the sink may overwrite; absent if no rule gave
  /// one. Called once in each pass that reaches the leaf, as soon as the sum is complete.
  virtual void receive(Array gradient) = 0;
  virtual Tensor gradient() = 0;
  virtual void zero_grad() = 0;
};

/// Follows a rank's calls of backward().
class TapeListener {
 public:
  virtual ~TapeListener() = default;
  /// `sinks` are those that the pass will reach. Returns the loss scale.
  virtual double begin_pass(const Tensor& loss, bool has_seed,
                            const std::vector<GradientSink*>& sinks) = 0;
  virtual void end_pass() = 0;
  /// The pass threw after it had begun.
  virtual void abandon_pass() noexcept = 0;
  /// Whether the listener will apply this update_running_average() itself, later.
  virtual bool defer_running_average(const Tensor& buffer, const Tensor& value,
                                     double momentum) = 0;
  virtual void record_metric(const std::string& name, const Tensor& value) = 0;
};

}  // namespace lockstep
