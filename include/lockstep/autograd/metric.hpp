#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// Reports a scalar from inside a model or a loss. Engine::metrics() gives its mean over a step's
/// micro-batches, which no layout changes. Outside an engine's loop it does nothing.
void record_metric(const std::string& name, const Tensor& value);

}  // namespace lockstep
