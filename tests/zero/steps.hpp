// What the tests of single steps share.
#pragma once

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "tests/support/layouts.hpp"

namespace lockstep::testing {

inline Recipe micro_batches(int64_t count, DType precision = DType::float32) {
  return {.global_batch = count, .micro_batch = 1, .precision = precision};
}

inline Observed without_recompute(const RankBody& body) {
  return everywhere(body, {1, 2, 3}, false);
}

// One step in which every micro-batch has the loss sum(w * slopes).
inline StepResult step_along(Engine& engine, const Tensor& w, const std::vector<float>& slopes) {
  for ([[maybe_unused]] MicroBatch micro : engine.micro_batches()) {
    (w * tensor(slopes)).sum().backward();
  }
  return engine.step();
}

}  // namespace lockstep::testing
