#include "zero/gradient_norm.hpp"

#include <cmath>

#include "dist/wire.hpp"
#include "kernels/copy.hpp"
#include "runtime/spans.hpp"

namespace lockstep::zero {
namespace {

using Bins = std::array<int64_t, kernels::kNormBins>;

Bins own_bins(const std::vector<Parameter*>& parameters) {
  const Span span("gradient norm");
  Bins result{};
  if (parameters.empty()) return result;
  const Device device = parameters[0]->weights().device;
  const Array bins =
      allocate(kernels::kNormBins, DType::int64, device, {Category::gradients, "the norm"});
  kernels::launch(device, kernels::Fill{bins, 0});
  for (const Parameter* parameter : parameters) {
    const Shelf& values = parameter->sum.values();
    values.in_pieces([&](Range piece) {
      kernels::launch(device,
                      kernels::SumSquares{values.borrow(piece),
                                          {parameter->sum.pending_factor(), parameter->normaliser},
                                          bins});
    });
  }
  if (device != Device::meta) bins.download(result.data());
  return result;
}

}  // namespace

double gradient_norm(dist::World& world, const std::vector<Parameter*>& parameters,
                     const std::string& purpose) {
  Bins total{};
  for (const std::string& bytes :
       world.meet(purpose, dist::Writer().put(own_bins(parameters)).bytes())) {
    const auto theirs = dist::Reader(bytes).get<Bins>();
    for (size_t bin = 0; bin < total.size(); ++bin) total[bin] += theirs[bin];
  }
  if (total.back() != 0) return INFINITY;
  constexpr int kBiasAndSignificand = 127 + 23;
  double sum = 0;
  for (int exponent = 0; exponent + 1 < kernels::kNormBins; ++exponent) {
    sum += std::ldexp(static_cast<double>(total[exponent]),
                      std::max(exponent, 1) - kBiasAndSignificand);
  }
  return std::sqrt(sum);
}

}  // namespace lockstep::zero
