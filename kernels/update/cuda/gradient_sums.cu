#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/warp.cuh"
#include "kernels/update/gradient_sums.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

__global__ void fold_kernel(Floats result, Floats sum, float sum_factor, Floats values,
                            float factor, int64_t count) {
  for_each_pack(count, [&](int64_t i, int64_t left) {
    Pack terms = values.load(i, left);
    for (float& term : terms.values) term *= factor;
    if (sum) {
      const Pack old = sum.load(i, left);
#pragma unroll
      for (int j = 0; j < kPack; ++j) terms[j] = old[j] * sum_factor + terms[j];
    }
    result.store(i, left, terms);
  });
}

void fold(const Fold& k, Stream& stream) {
  const int64_t count = k.result.numel();
  run(fold_kernel, grid_for_packs(count), stream, k.result, k.sum, k.sum_factor, k.values, k.factor,
      count);
}

// As many as fit among a kernel's arguments.
struct TermList {
  static constexpr int kMost = 192;
  int count = 0;
  void* addresses[kMost];
  float factors[kMost];
  DType dtypes[kMost];
};

__global__ void fold_many_kernel(Floats result, Floats sum, float sum_factor, TermList list,
                                 int64_t count) {
  for_each_pack(count, [&](int64_t i, int64_t left) {
    Pack total = sum ? sum.load(i, left) : Pack::all(0);
    for (float& value : total.values) value *= sum_factor;
    for (int n = 0; n < list.count; ++n) {
      const Pack term = Floats(list.addresses[n], list.dtypes[n]).load(i, left);
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        const float product = term[j] * list.factors[n];
        total[j] = n > 0 || sum ? total[j] + product : product;
      }
    }
    result.store(i, left, total);
  });
}

void fold_many(const FoldMany& k, Stream& stream) {
  const int64_t count = k.result.numel();
  Floats sum = k.sum;
  float sum_factor = k.sum_factor;
  TermList list{};
  const auto flush = [&] {
    run(fold_many_kernel, grid_for_packs(count), stream, k.result, sum, sum_factor, list, count);
    sum = k.result;
    sum_factor = 1;
    list.count = 0;
  };
  for (const FoldMany::Terms& terms : k.terms) {
    char* address = terms.first.data<char>();
    for (const float factor : terms.factors) {
      if (list.count == TermList::kMost) flush();
      list.addresses[list.count] = address;
      list.factors[list.count] = factor;
      list.dtypes[list.count++] = terms.first.dtype;
      address += terms.stride * element_size(terms.first.dtype);
    }
  }
  flush();
}

// A warp takes a chunk, and its lanes are the contract's 32 partial sums.
__global__ void sum_squares_kernel(const float* values, int64_t count, float first_factor,
                                   float second_factor, unsigned long long* bins) {
  for (int64_t first = warp_in_grid() * kNormChunk; first < count;
       first += warps_in_grid() * kNormChunk) {
    float sum = 0;
#pragma unroll
    for (int step = 0; step < kNormChunk / kWarp; ++step) {
      const int64_t i = first + step * kWarp + lane();
      const float x = i < count ? values[i] * first_factor * second_factor : 0;
      sum = fmaf(x, x, sum);
    }
    const uint32_t bits = __float_as_uint(warp_reduce(sum, Plus()));
    const uint32_t exponent = (bits >> 23) & 0xffU;
    const unsigned long long significand = (bits & 0x7fffffU) | (exponent != 0 ? 0x800000U : 0);
    if (lane() == 0) atomicAdd(bins + exponent, significand);
  }
}

void sum_squares(const SumSquares& k, Stream& stream) {
  const int64_t count = k.values.numel();
  run(sum_squares_kernel, grid_for(count, kThreads / kWarp * kNormChunk), stream,
      k.values.data<float>(), count, k.factors[0], k.factors[1], k.bins.data<unsigned long long>());
}

const Register<Fold> registered_fold(Device::cuda, fold);
const Register<FoldMany> registered_fold_many(Device::cuda, fold_many);
const Register<SumSquares> registered_sum_squares(Device::cuda, sum_squares);

}  // namespace
}  // namespace lockstep::cuda
