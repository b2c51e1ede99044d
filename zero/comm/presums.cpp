#include "zero/comm/presums.hpp"

#include <cmath>
#include <utility>

namespace lockstep::zero {
namespace {

float power_of_two_from(double value) {
  constexpr int kLargestExponent = 126;
  int exponent = 0;
  if (std::frexp(value, &exponent) == 0.5) --exponent;
  return std::ldexp(1.F, std::clamp(exponent, -kLargestExponent, kLargestExponent));
}

}  // namespace

void Presums::add(Parameter& parameter, int pass, std::vector<Terms> terms) {
  if (pass >= passes_.size()) passes_.resize(pass + 1);
  Presum& presum = passes_[pass][parameter.unit()][parameter.index_in_unit()];
  presum.parameter = &parameter;
  presum.count = terms[0].values.numel();
  for (const Terms& each : terms) {
    for (const float factor : each.factors) presum.total_factor += factor;
  }
  presum.sum.add(std::move(terms), {parameter.weights().device}, parameter.weights().name);
}

void Presums::send(Reducer& reducer) {
  auto passes = std::exchange(passes_, {});
  for (int pass = 0; pass < passes.size(); ++pass) {
    std::set<int32_t> units;
    for (const auto& [unit, presums] : passes[pass]) units.insert(unit);
    reducer.begin_pass(pass, units);
    for (auto& [unit, presums] : passes[pass]) send_unit(unit, std::move(presums), reducer);
  }
}

void Presums::send_unit(int32_t unit, OfUnit presums, Reducer& reducer) {
  double total = 0;
  for (const auto& [index, presum] : presums) total = std::max(total, presum.total_factor);
  // In fp16 a mean travels, which fits wherever its terms did. A power of two divides exactly.
  const DType dtype = presums.begin()->second.parameter->gradient().reduce_dtype();
  const float divisor = dtype == DType::float16 ? power_of_two_from(total) : 1;
  std::vector<Contribution> contributions;
  for (auto& [index, presum] : presums) {
    if (presum.sum) {
      presum.sum.scale(1 / divisor);
      presum.sum.apply_pending_factor();
      contributions.push_back({presum.parameter, presum.sum.values().borrow({0, presum.count})});
    } else if (total == 0) {
      // A static schedule has its messages even where they count for nothing.
      contributions.push_back(
          {presum.parameter, allocate(presum.count, dtype, presum.parameter->weights().device,
                                      {Category::communication})});
    }
  }
  presums.clear();
  reducer.contribute(unit, std::move(contributions), total == 0 ? 0 : divisor);
}

}  // namespace lockstep::zero
