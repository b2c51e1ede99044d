#include "zero/step/gradient_norm.hpp"

#include <array>

#include "dist/wire.hpp"
#include "kernels/copy/copy.hpp"
#include "runtime/profiling/spans.hpp"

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
  kernels::launch(device, kernels::Fill{acquire(bins), 0});
  for (const Parameter* parameter : parameters) {
    const ShardedGradient& gradient = parameter->gradient();
    const StateBuffer& values = gradient.values();
    values.in_pieces([&](Range piece) {
      kernels::launch(device,
                      kernels::SumSquares{acquire(values.borrow(piece)),
                                          {gradient.pending_factor(), gradient.normaliser()},
                                          acquire(bins)});
    });
  }
  bins.download_if_any(result.data());
  return result;
}

}  // namespace

double gradient_norm(dist::World& world, const std::vector<Parameter*>& parameters,
                     const std::string& purpose) {
  Bins total{};
  for (const std::string& bytes :
       world.all_gather(purpose, dist::Writer().put(own_bins(parameters)).bytes())) {
    const auto theirs = dist::Reader(bytes).get<Bins>();
    for (size_t bin = 0; bin < total.size(); ++bin) total[bin] += theirs[bin];
  }
  return kernels::norm_of_bins(total.data());
}

}  // namespace lockstep::zero
