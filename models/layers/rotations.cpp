#include "models/layers/rotations.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "runtime/portable_math.hpp"

namespace lockstep::layers {
namespace {

using Scaling = RotaryOptions::Scaling;
constexpr double kTurn = 2 * std::numbers::pi;

/// 1 for the pairs that keep their speed, and 0 for those that are slowed in full.
double yarn_fastness(const RotaryOptions& options, int64_t pair) {
  const auto width = static_cast<double>(options.width);
  const auto pair_with = [&](double turns) {
    return width * portable::log(static_cast<double>(options.original_context) / (kTurn * turns)) /
           (2 * portable::log(options.base));
  };
  double first = pair_with(options.many_turns);
  double last = pair_with(options.few_turns);
  first = std::max(options.rounds_ramp ? std::floor(first) : first, 0.0);
  last = std::min(options.rounds_ramp ? std::ceil(last) : last, width - 1);
  if (first == last) last += 0.001;
  return 1 - std::clamp((static_cast<double>(pair) - first) / (last - first), 0.0, 1.0);
}

double llama3_fastness(const RotaryOptions& options, double frequency) {
  const double turns = static_cast<double>(options.original_context) * frequency / kTurn;
  return std::clamp((turns - options.few_turns) / (options.many_turns - options.few_turns), 0.0,
                    1.0);
}

/// How much of its speed a rotation keeps within the original context.
double kept_share(const RotaryOptions& options, int64_t pair, double frequency) {
  if (options.scaling == Scaling::none || options.scaling == Scaling::dynamic) return 1;
  if (options.scaling == Scaling::linear) return 1 / options.factor;
  if (options.scaling == Scaling::longrope) return 1 / options.short_factors.at(pair);
  const double fast = options.scaling == Scaling::yarn ? yarn_fastness(options, pair)
                                                       : llama3_fastness(options, frequency);
  return fast + (1 - fast) / options.factor;
}

Tensor on_device(const std::vector<float>& values, Device device) {
  return from_memory(values.data(), {std::ssize(values)}, DType::float32, device);
}

}  // namespace

// In fp32, as the published models were trained: far positions magnify the last bit.
Rotations::Rotations(const RotaryOptions& options) : options_(options) {
  for (int64_t pair = 0; 2 * pair < options.width; ++pair) {
    const auto feature = static_cast<float>(2 * pair);
    const auto width = static_cast<float>(options.width);
    const float frequency = 1 / portable::pow(static_cast<float>(options.base), feature / width);
    frequencies_.push_back(static_cast<float>(frequency * kept_share(options, pair, frequency)));
    if (options.scaling == Scaling::dynamic)
      beyond_.push_back(pair == 0 ? 0 : -feature / (width - 2));
    if (options.scaling == Scaling::longrope) {
      beyond_.push_back(static_cast<float>(frequency / options.long_factors.at(pair)));
    }
  }
}

Tensor Rotations::frequencies(const Positions& positions, int64_t end) const {
  if (frequencies_.empty()) return {};
  const Device device = positions.indices.device();
  Tensor within = on_device(frequencies_, device);
  if (beyond_.empty() || end <= options_.original_context) return within;
  // Packed documents may all be shorter than their row.
  const Tensor length = (amax(positions.indices) + 1).to(DType::float32);
  const auto original = static_cast<double>(options_.original_context);
  if (options_.scaling == Scaling::longrope) {
    return where(length > original, on_device(beyond_, device), within);
  }
  const Tensor growth = (maximum(length, original) / original - 1) * options_.factor + 1;
  return within * pow(growth, on_device(beyond_, device));
}

bool Rotations::turns_alike(int64_t length, int64_t other) const {
  if (options_.scaling != Scaling::dynamic) return keeps_keys(length, other);
  return length == other || std::max(length, other) <= options_.original_context;
}

bool Rotations::keeps_keys(int64_t held, int64_t total) const {
  const int64_t original = options_.original_context;
  return options_.scaling != Scaling::longrope || (held > original) == (total > original);
}

}  // namespace lockstep::layers
