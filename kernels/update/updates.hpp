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

struct RmsPropFormula {
  GradientFormula gradient;
  float lr;
  float alpha;
  float one_minus_alpha;
  float eps;
  float momentum;

  LOCKSTEP_PORTABLE void operator()(float stored, float& weight, float& square_avg) const {
    const float g = gradient(stored, weight);
    square_avg = fmaf(one_minus_alpha * g, g, alpha * square_avg);
    weight = fmaf(-lr, g / (sqrtf(square_avg) + eps), weight);
  }

  /// With one further state: the momentum buffer, or without momentum the mean gradient.
  LOCKSTEP_PORTABLE void operator()(float stored, float& weight, float& square_avg,
                                    float& further) const {
    float buffer = momentum > 0 ? further : 0;
    float mean = momentum > 0 ? 0 : further;
    step(stored, weight, square_avg, buffer, mean, momentum > 0 ? 0 : one_minus_alpha);
    further = momentum > 0 ? buffer : mean;
  }

  LOCKSTEP_PORTABLE void operator()(float stored, float& weight, float& square_avg, float& buffer,
                                    float& grad_avg) const {
    step(stored, weight, square_avg, buffer, grad_avg, one_minus_alpha);
  }

  LOCKSTEP_PORTABLE void step(float stored, float& weight, float& square_avg, float& buffer,
                              float& grad_avg, float mean_intake) const {
    const float g = gradient(stored, weight);
    square_avg = fmaf(one_minus_alpha * g, g, alpha * square_avg);
    grad_avg = fmaf(mean_intake, g - grad_avg, grad_avg);
    // Rounding takes the variance of a steady gradient below zero.
    const float variance = fmaf(-grad_avg, grad_avg, square_avg);
    buffer = fmaf(momentum, buffer, g / (sqrtf(variance > 0 ? variance : 0) + eps));
    weight = fmaf(-lr, buffer, weight);
  }
};

struct RmsPropUpdate {
  static constexpr const char* kName = "rmsprop_update";

  View gradient;
  View weights;
  View square_avg;
  View further[2];  // those that there are of the momentum buffer and the mean gradient
  RmsPropFormula formula;
};

struct AdagradFormula {
  GradientFormula gradient;
  float lr;
  float eps;
  float first_sum;  // added to the sum: the initial value at the first update, and then 0

  LOCKSTEP_PORTABLE void operator()(float stored, float& weight, float& sum) const {
    const float g = gradient(stored, weight);
    sum = fmaf(g, g, sum + first_sum);
    weight = fmaf(-lr, g / (sqrtf(sum) + eps), weight);
  }
};

struct AdagradUpdate {
  static constexpr const char* kName = "adagrad_update";

  View gradient;
  View weights;
  View sum;
  AdagradFormula formula;
};

struct LionFormula {
  GradientFormula gradient;
  float lr;
  float one_minus_beta1;
  float one_minus_beta2;
  float shrink;  // 1 - lr * the decoupled decay

  LOCKSTEP_PORTABLE void operator()(float stored, float& weight, float& exp_avg) const {
    const float change = gradient(stored, weight) - exp_avg;
    const float blend = fmaf(one_minus_beta1, change, exp_avg);
    const float sign = blend > 0 ? 1 : blend < 0 ? -1 : blend;  // a NaN stays one
    weight = fmaf(-lr, sign, weight * shrink);
    exp_avg = fmaf(one_minus_beta2, change, exp_avg);
  }
};

struct LionUpdate {
  static constexpr const char* kName = "lion_update";

  View gradient;
  View weights;
  View exp_avg;
  LionFormula formula;
};

struct AverageFormula {
  float intake;  // the weights' share; with 1, an average of zero becomes just the weights

  LOCKSTEP_PORTABLE void operator()(float weight, float& average) const {
    average = fmaf(intake, weight - average, average);
  }
};

struct AverageUpdate {
  static constexpr const char* kName = "average_update";

  View weights;
  View average;
  AverageFormula formula;
};

}  // namespace lockstep::kernels
