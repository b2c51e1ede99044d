#include "apps/doctor/checks.hpp"

#include <cmath>

#include "lockstep/autograd/ops/attention.hpp"
#include "lockstep/autograd/ops/convolution.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/normalization.hpp"
#include "lockstep/models/gpt2.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/runtime/random.hpp"
#include "lockstep/zero/engine.hpp"
#include "runtime/fail.hpp"
#include "runtime/portable_math.hpp"

namespace lockstep::apps {
namespace {

constexpr int64_t kRows = 24;
constexpr int64_t kWidth = 64;

// Values that every type holds exactly.
struct Operand {
  std::vector<float> values;
  Tensor tensor;

  Operand(const Shape& shape, DType dtype, int64_t seed) : values(shape.numel()) {
    for (int64_t i = 0; i < shape.numel(); ++i) {
      values[i] = static_cast<float>((31 * i * i + 7919 * i + 104729 * seed) % 127 - 63) / 64;
    }
    tensor = lockstep::tensor(values, shape).to(dtype);
  }
  double dot(int64_t row, const Operand& other, int64_t other_row) const {
    double sum = 0;
    for (int64_t i = 0; i < kWidth; ++i) {
      sum += double{values[row * kWidth + i]} * other.values[other_row * kWidth + i];
    }
    return sum;
  }
};

double error_of(const std::vector<float>& found, const std::function<double(int64_t)>& expected) {
  double error = 0;
  double largest = 0;
  for (int64_t i = 0; i < std::ssize(found); ++i) {
    if (!std::isfinite(found[i])) return INFINITY;
    const double exact = expected(i);
    error = std::max(error, std::abs(found[i] - exact));
    largest = std::max(largest, std::abs(exact));
  }
  return error / largest;
}

double linear_error(DType dtype) {
  const Operand x({kRows, kWidth}, dtype, 1), w({kRows, kWidth}, dtype, 2), b({kRows}, dtype, 3);
  return error_of(linear(x.tensor, w.tensor, b.tensor).to_vector(),
                  [&](int64_t i) { return x.dot(i / kRows, w, i % kRows) + b.values[i % kRows]; });
}

double attention_error(DType dtype) {
  const Shape shape{1, 1, kRows, kWidth};
  const Operand q(shape, dtype, 1), k(shape, dtype, 2), v(shape, dtype, 3);
  const Tensor y = scaled_dot_product_attention(q.tensor, k.tensor, v.tensor, {.is_causal = true});
  return error_of(y.to_vector(), [&](int64_t i) {
    double sum = 0;
    double total = 0;
    for (int64_t key = 0; key <= i / kWidth; ++key) {
      const double weight = portable::exp(q.dot(i / kWidth, k, key) / std::sqrt(kWidth));
      sum += weight * v.values[key * kWidth + i % kWidth];
      total += weight;
    }
    return sum / total;
  });
}

double convolution_error(DType dtype) {
  constexpr int64_t kChannels = 4, kSide = 10, kTaps = 3, kOut = kSide - kTaps + 1;
  const Operand x({1, kChannels, kSide, kSide}, dtype, 1);
  const Operand w({kChannels, kChannels, kTaps, kTaps}, dtype, 2);
  return error_of(conv2d(x.tensor, w.tensor).to_vector(), [&](int64_t i) {
    constexpr int64_t kTerms = kChannels * kTaps * kTaps;
    double sum = 0;
    for (int64_t t = 0; t < kTerms; ++t) {
      const int64_t row = t / (kTaps * kTaps) * kSide + i / kOut % kOut + t / kTaps % kTaps;
      sum += double{x.values[row * kSide + i % kOut + t % kTaps]} *
             w.values[i / (kOut * kOut) * kTerms + t];
    }
    return sum;
  });
}

double norm_error(DType dtype) {
  const Operand x({kRows, kWidth}, dtype, 1), w({kWidth}, dtype, 2);
  return error_of(rms_norm(x.tensor, {kWidth}, w.tensor, 0).to_vector(), [&](int64_t i) {
    return x.values[i] * w.values[i % kWidth] /
           std::sqrt(x.dot(i / kWidth, x, i / kWidth) / kWidth);
  });
}

struct Training {
  std::vector<float> losses_and_norms;
  std::string hash;
};

Training train(DType precision, const Layout& layout) {
  manual_seed(1);
  GPT2 model({.layers = 1, .heads = 1, .width = kWidth, .context = kRows, .vocab = kWidth});
  Recipe recipe{.global_batch = 2, .micro_batch = 1, .precision = precision};
  if (precision == DType::float16) recipe.loss_scale = {.initial = 256};
  Engine engine(model, SGD({.lr = 0.05}), recipe, layout);
  Training result;
  for (int step = 0; step < 2; ++step) {
    for (const MicroBatch micro : engine.micro_batches()) {
      std::vector<int64_t> tokens(kRows + 1);
      for (int64_t i = 0; i <= kRows; ++i) tokens[i] = (i * i + micro.index) % kWidth;
      const Tensor text = index_tensor(tokens, Shape{1, kRows + 1});
      model(text.narrow(1, 0, kRows), text.narrow(1, 1, kRows)).backward();
    }
    const StepResult taken = engine.step();
    for (const double value : {taken.loss, taken.grad_norm}) {
      result.losses_and_norms.push_back(static_cast<float>(value));
    }
  }
  result.hash = engine.weights_hash();
  return result;
}

double training_error(DType precision) {
  const Training plain = train(precision, {});
  const Training offloaded = train(
      precision, {.stage = 3, .offload_optimizer = Offload::cpu, .offload_params = Offload::cpu});
  if (plain.hash != offloaded.hash) fail("offload changed the weights");
  const Training on_cpu = train(DType::float32, {.device = Device::cpu});
  return error_of(plain.losses_and_norms, [&](int64_t i) { return on_cpu.losses_and_norms[i]; });
}

}  // namespace

std::vector<Check> back_end_checks() {
  return {{"linear", linear_error},
          {"attention", attention_error},
          {"conv2d", convolution_error},
          {"rms_norm", norm_error},
          {"training", training_error}};
}

}  // namespace lockstep::apps
