#pragma once

#include "autograd/tape/sink.hpp"
#include "zero/sharding/parameter.hpp"

namespace lockstep::zero {

class Accumulation;

/// While it lives, it takes a parameter's gradients from the tape, and answers grad().
class ParameterSink final : public GradientSink {
 public:
  ParameterSink(Parameter& parameter, Accumulation& accumulation);
  ~ParameterSink() override;
  ParameterSink(const ParameterSink&) = delete;
  ParameterSink& operator=(const ParameterSink&) = delete;

  Parameter& parameter() const { return parameter_; }
  Accumulation& accumulation() const { return accumulation_; }

  void receive(Array contribution) override;
  Tensor gradient() override;
  void zero_grad() override;

 private:
  Parameter& parameter_;
  Accumulation& accumulation_;
};

}  // namespace lockstep::zero
