// The optimizers' arithmetic. Every back end applies these very formulas to each element, so an
// update has the same bits wherever it runs and however a parameter is cut. All views are
// contiguous fp32 of one size, and do not overlap.
#pragma once

#include <cmath>

#include "kernels/launch.hpp"
#include "runtime/portable.hpp"

namespace lockstep::kernels {

/// Makes the gradient that a rule sees from the stored one.
struct GradientFormula {
  float factors[3];
  float weight_decay;

  LOCKSTEP_PORTABLE float operator()(float stored, float weight) const {
    return fmaf(weight_decay, weight, stored * factors[0] * factors[1] * factors[2]);
  }
};

struct AdamFormula {
  GradientFormula gradient;
  float one_minus_beta1;
  float beta2;
  float one_minus_beta2;
  float step_size;        // lr / (1 - beta1^step)
  float root_correction;  // 1 / sqrt(1 - beta2^step)
  float eps;
  float shrink;  // 1 - lr * the decoupled decay

  LOCKSTEP_PORTABLE void operator()(float stored, float& weight, float& exp_avg,
                                    float& exp_avg_sq) const {
    const float g = gradient(stored, weight);
    const float m = fmaf(one_minus_beta1, g - exp_avg, exp_avg);
    const float v = fmaf(one_minus_beta2 * g, g, beta2 * exp_avg_sq);
    weight = fmaf(-step_size, m / fmaf(sqrtf(v), root_correction, eps), weight * shrink);
    exp_avg = m;
    exp_avg_sq = v;
  }
};

struct AdamUpdate {
  static constexpr const char* kName = "adam_update";
  View gradient;
  View weights;
  View exp_avg;
  View exp_avg_sq;
  AdamFormula formula;
};

struct SgdFormula {
  GradientFormula gradient;
  float lr;
  float momentum;
  float intake;  // the gradient's share in the buffer
  // The step is along these multiples of the gradient and the buffer: 0 and 1, or for Nesterov's
  // form 1 and the momentum.
  float along_gradient;
  float along_buffer;

  LOCKSTEP_PORTABLE void operator()(float stored, float& weight) const {
    weight = fmaf(-lr, gradient(stored, weight), weight);
  }
  LOCKSTEP_PORTABLE void operator()(float stored, float& weight, float& buffer) const {
    const float g = gradient(stored, weight);
    const float next = fmaf(momentum, buffer, intake * g);
    weight = fmaf(-lr, fmaf(along_buffer, next, along_gradient * g), weight);
    buffer = next;
  }
};

struct SgdUpdate {
  static constexpr const char* kName = "sgd_update";
  View gradient;
  View weights;
  View momentum_buffer;  // optional
  SgdFormula formula;
};

}  // namespace lockstep::kernels
