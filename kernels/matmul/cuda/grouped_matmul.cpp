#include "kernels/matmul/matmul.hpp"

namespace lockstep::cuda {
namespace {

void grouped_matmul(const kernels::GroupedMatmul& kernel, Stream& stream) {
  const auto multiply = kernels::implementations<kernels::Matmul>[static_cast<int>(Device::cuda)];
  for (const kernels::Matmul& product : kernel.products) multiply(product, stream);
}

const kernels::Register<kernels::GroupedMatmul> registered_grouped_matmul(Device::cuda,
                                                                          grouped_matmul);

}  // namespace
}  // namespace lockstep::cuda
