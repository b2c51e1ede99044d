// The kernels of reduce.hpp that walk each row in order.
#include <algorithm>
#include <cmath>

#include "kernels/reduction/reduce.hpp"
#include "kernels/simd/elements.hpp"
#include "runtime/threads/parallel.hpp"

namespace lockstep::kernels::cpu {
namespace {

template <class T>
void find_extremes(const FindExtreme& kernel) {
  const int64_t length = kernel.in.shape[-1];
  const Elements in(kernel.in), values(kernel.values), indices(kernel.indices);
  parallel_for(kernel.indices.numel(), kElementGrain / length, [&](int64_t begin, int64_t end) {
    T buffer[kElementBlock];
    for (int64_t row = begin; row < end; ++row) {
      T best = *in.load(row * length, 1, buffer);
      int64_t place = 0;
      for (int64_t first = 0; first < length && !std::isnan(best); first += kElementBlock) {
        const int64_t count = std::min(kElementBlock, length - first);
        const T* block = in.load(row * length + first, count, buffer);
        for (int64_t i = 0; i < count; ++i) {
          if (kernel.largest ? block[i] <= best : block[i] >= best) continue;
          best = block[i];
          place = first + i;
          if (std::isnan(best)) break;
        }
      }
      values.store(row, 1, &best);
      indices.store(row, 1, &place);
    }
  });
}

void find_extreme(const FindExtreme& kernel, Stream&) {
  (is_floating(kernel.in.dtype) ? find_extremes<float> : find_extremes<int64_t>)(kernel);
}

template <class Value, class Total>
void sum_along_rows(const CumulativeSum& kernel) {
  const int64_t length = kernel.in.shape[-1];
  const Elements in(kernel.in), out(kernel.out);
  parallel_for(kernel.in.numel() / length, kElementGrain / length, [&](int64_t begin, int64_t end) {
    Value buffer[kElementBlock];
    for (int64_t row = begin; row < end; ++row) {
      Total total = 0;
      for (int64_t done = 0; done < length; done += kElementBlock) {
        const int64_t count = std::min(kElementBlock, length - done);
        const int64_t first = kernel.from_back ? length - done - count : done;
        const Value* block = in.load(row * length + first, count, buffer);
        for (int64_t step = 0; step < count; ++step) {
          const int64_t i = kernel.from_back ? count - 1 - step : step;
          total += block[i];
          buffer[i] = static_cast<Value>(total);
        }
        out.store(row * length + first, count, buffer);
      }
    }
  });
}

void cumulative_sum(const CumulativeSum& kernel, Stream&) {
  if (kernel.in.numel() == 0) return;
  (is_floating(kernel.in.dtype) ? sum_along_rows<float, double>
                                : sum_along_rows<int64_t, uint64_t>)(kernel);
}

const Register<FindExtreme> registered_find_extreme(Device::cpu, find_extreme);
const Register<CumulativeSum> registered_cumulative_sum(Device::cpu, cumulative_sum);

}  // namespace
}  // namespace lockstep::kernels::cpu
