#include "kernels/update/gradient_sums.hpp"
#include "autograd/tape/arrays.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::gradient_sums_test {
namespace {

// The fold of `values` into a sum, both from element `first` on, then the sum's bins.
std::vector<int64_t> fold_and_bins(const Tensor& values, int64_t first) {
  const Device device = default_device();
  const int64_t count = values.numel() - first;
  const Array terms = Array::empty(values.shape(), values.dtype(), device);
  terms.upload(acquire(array_of(values)).address);
  const Array sum = array_of(random_tensor(values.shape(), 2)).flat(first, count);
  kernels::launch(device, kernels::Fold{acquire(sum), acquire(sum), 0.3F,
                                        acquire(terms.flat(first, count)), 1.7F});
  const std::vector<float> factors(40, 0.1F);  // more than one launch takes
  kernels::launch(
      device,
      kernels::FoldMany{acquire(sum),
                        acquire(sum),
                        0.7F,
                        {{acquire(terms.flat(first, count)), 0, factors},
                         {acquire(terms.flat(0, count)), first, std::span(factors).first(2)}}});

  std::vector<int64_t> result(kernels::kNormBins + count);
  const Array bins = Array::empty({kernels::kNormBins}, DType::int64, device);
  bins.upload(result.data());
  kernels::launch(device, kernels::SumSquares{acquire(sum), {0.9F, 1.1F}, acquire(bins)});
  bins.download(result.data());
  sum.download(result.data() + kernels::kNormBins);
  return result;
}

TEST_CASE("the fold and the norm have the same bits on cuda as on the CPU") {
  const DType dtype = GENERATE(DType::float32, DType::bfloat16, DType::float16);
  const int64_t count = GENERATE(5, 1024, 20011);
  const int64_t first = GENERATE(0, 3);
  const Tensor values = random_tensor({count}, 1).to(dtype);
  const std::vector<int64_t> expected = fold_and_bins(values, first);
  on_cuda([&] { CHECK(fold_and_bins(values, first) == expected); });
}

}  // namespace
}  // namespace lockstep::testing::gradient_sums_test
