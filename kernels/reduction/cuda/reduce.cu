#include <limits>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/workspace.hpp"
#include "kernels/reduction/reduce.hpp"
#include "kernels/reduction/reduce_layout.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

using Kind = Reduce::Kind;

__device__ float plus(float a, float b) { return a + b; }
__device__ double plus(double a, double b) { return a + b; }
__device__ int64_t plus(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

template <class T>
struct Rule {
  Kind kind;
  T start = 0;

  explicit Rule(Kind kind) : kind(kind) {
    using Limits = std::numeric_limits<T>;
    if (kind == Kind::min) start = Limits::has_infinity ? Limits::infinity() : Limits::max();
    if (kind == Kind::max) start = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  }

  __device__ bool beats(T challenger, T holder) const {
    return holder == holder && !(kind == Kind::max ? challenger <= holder : challenger >= holder);
  }
  __device__ T operator()(T a, T b) const {
    if (kind == Kind::sum || kind == Kind::mean) return plus(a, b);
    return beats(b, a) ? b : a;
  }
};

/// Reduces [outer, length, inner] to [outer, pieces, inner].
struct Pass {
  Elements in;
  Elements out;
  int64_t outer;
  int64_t length;
  int64_t inner;
  int64_t piece_length;
  int64_t pieces;
  int64_t divisor;  // of a mean's last pass; otherwise -1

  __device__ float finish(float total) const {
    return divisor < 0 ? total : total / static_cast<float>(divisor);
  }
  __device__ int64_t finish(int64_t total) const { return total; }
};

template <class T>
__global__ void __launch_bounds__(kMostThreads) reduce_rows_kernel(Pass pass, Rule<T> rule) {
  for_each_row(pass.outer * pass.pieces, [&](int64_t item) {
    const int64_t first = item % pass.pieces * pass.piece_length;
    const int64_t start = item / pass.pieces * pass.length + first;
    T total = rule.start;
    for_each_pack_in_row(
        smaller(pass.piece_length, pass.length - first), [&](int64_t i, int64_t left) {
          total = rule(total, pack_reduce(pass.in.load(start + i, left, rule.start), rule));
        });
    total = row_reduce(total, rule);
    if (threadIdx.x == 0) pass.out.set(item, pass.finish(total));
  });
}

// Threads along x take packs of columns, and those along y share the rows of piece blockIdx.y.
template <class T>
__global__ void __launch_bounds__(kThreads) reduce_columns_kernel(Pass pass, Rule<T> rule) {
  __shared__ T shared[kPack][kThreads];
  const int64_t packs = divide_up(pass.inner, kPack);
  const int64_t outer = thread_in_grid() / packs;
  const int64_t column = thread_in_grid() % packs * kPack;
  const int64_t first = blockIdx.y * pass.piece_length;
  const int64_t end = outer < pass.outer ? smaller(first + pass.piece_length, pass.length) : 0;
  PackOf<T> totals = PackOf<T>::all(rule.start);
  for (int64_t row = first + threadIdx.y; row < end; row += blockDim.y) {
    const PackOf<T> values =
        pass.in.load<T>((outer * pass.length + row) * pass.inner + column, pass.inner - column);
#pragma unroll
    for (int j = 0; j < kPack; ++j) totals[j] = rule(totals[j], values[j]);
  }
  const unsigned me = threadIdx.y * blockDim.x + threadIdx.x;
  for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
    if (threadIdx.y >= half && threadIdx.y < 2 * half) {
#pragma unroll
      for (int j = 0; j < kPack; ++j) shared[j][me] = totals[j];
    }
    __syncthreads();
    if (threadIdx.y < half) {
#pragma unroll
      for (int j = 0; j < kPack; ++j)
        totals[j] = rule(totals[j], shared[j][me + half * blockDim.x]);
    }
  }
  if (threadIdx.y != 0 || outer >= pass.outer) return;
#pragma unroll
  for (int j = 0; j < kPack; ++j) totals[j] = pass.finish(totals[j]);
  pass.out.store((outer * pass.pieces + blockIdx.y) * pass.inner + column, pass.inner - column,
                 totals);
}

constexpr int64_t kRowsEach = 4;

Grid grid_for_pass(const Pass& pass) {
  if (pass.inner == 1) return grid_for_rows(pass.outer * pass.pieces, pass.piece_length);
  const auto down = static_cast<unsigned>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(pass.piece_length / kRowsEach, 1, kWarp)));
  const unsigned across = kThreads / down;
  const int64_t blocks = divide_up(pass.outer * divide_up(pass.inner, kPack), across);
  return {{static_cast<unsigned>(blocks), static_cast<unsigned>(pass.pieces)}, {across, down}};
}

/// Where the outputs alone would leave the device idle, a first pass reduces pieces of each.
Pass cut_into_pieces(Pass pass) {
  const int64_t unit = pass.inner == 1 ? kThreads * kPack * kRowsEach : kWarp * kRowsEach;
  const int64_t wanted = kFullGrid / grid_for_pass(pass).blocks.x;
  if (wanted < 2 || pass.length < 4 * unit) return pass;
  pass.piece_length = divide_up(pass.length, wanted * unit) * unit;
  pass.pieces = divide_up(pass.length, pass.piece_length);
  return pass;
}

template <class T>
void reduce_as(DType dtype, const Reduce& k, Stream& stream) {
  const ReduceLayout layout(k.in.shape, k.out.shape);
  const auto run_pass = [&](const Pass& pass) {
    run(pass.inner == 1 ? reduce_rows_kernel<T> : reduce_columns_kernel<T>, grid_for_pass(pass),
        stream, pass, Rule<T>(k.kind));
  };
  Pass last{.in = {k.in, layout.order},
            .out = k.out,
            .outer = layout.outer,
            .length = layout.length,
            .inner = layout.inner,
            .piece_length = layout.length,
            .pieces = 1,
            .divisor = k.kind == Kind::mean ? layout.length : -1};
  Pass first = cut_into_pieces(last);
  if (first.pieces == 1) return run_pass(last);
  const View partial = workspace({first.outer, first.pieces, first.inner}, dtype);
  first.out = last.in = partial;
  first.divisor = -1;
  last.length = last.piece_length = first.pieces;
  run_pass(first);
  run_pass(last);
}

void reduce(const Reduce& k, Stream& stream) {
  if (k.out.numel() == 0) return;
  if (is_floating(k.in.dtype) || k.kind == Kind::mean)
    return reduce_as<float>(DType::float32, k, stream);
  reduce_as<int64_t>(DType::int64, k, stream);
}

template <class T>
__global__ void __launch_bounds__(kMostThreads)
    find_extreme_kernel(Elements in, Elements values, Elements indices, int64_t rows,
                        int64_t length, Rule<T> rule) {
  for_each_row(rows, [&](int64_t row) {
    T best = rule.start;
    int64_t place = threadIdx.x;
    for (int64_t i = threadIdx.x; i < length; i += blockDim.x) {
      const T value = in.get<T>(row * length + i);
      if (!rule.beats(value, best)) continue;
      best = value;
      place = i;
    }
    if (rule.beats(row_reduce(best, rule), best)) place = length;
    if (row_reduce(place, [](int64_t a, int64_t b) { return smaller(a, b); }) != place) return;
    values.set(row, best);
    indices.set(row, place);
  });
}

template <class T>
void find_extreme_as(const FindExtreme& k, Stream& stream) {
  const int64_t rows = k.indices.numel();
  const int64_t length = k.in.shape[-1];
  run(find_extreme_kernel<T>, grid_for_rows(rows, length), stream, k.in, k.values, k.indices, rows,
      length, Rule<T>(k.largest ? Kind::max : Kind::min));
}

void find_extreme(const FindExtreme& k, Stream& stream) {
  (is_floating(k.in.dtype) ? find_extreme_as<float> : find_extreme_as<int64_t>)(k, stream);
}

// A warp walks a row, a pack for each lane at a time.
template <class T, class Total>
__global__ void cumulative_sum_kernel(Elements in, Elements out, int64_t rows, int64_t length) {
  for (int64_t row = warp_in_grid(); row < rows; row += warps_in_grid()) {
    Total so_far = 0;
    for (int64_t first = 0; first < length; first += kWarp * kPack) {
      const int64_t i = first + lane() * kPack;
      PackOf<T> pack = i < length ? in.load<T>(row * length + i, length - i) : PackOf<T>{};
      Total through = 0;
#pragma unroll
      for (int j = 0; j < kPack; ++j) through = plus(through, Total{pack[j]});
#pragma unroll
      for (int distance = 1; distance < kWarp; distance *= 2) {
        const Total earlier = __shfl_sync(kAllLanes, through, (lane() - distance) & (kWarp - 1));
        if (lane() >= distance) through = plus(earlier, through);
      }
      // The first lane receives the whole warp's sum, and each other one that of those before it.
      const Total before = __shfl_sync(kAllLanes, through, (lane() - 1) & (kWarp - 1));
      Total total = lane() == 0 ? so_far : plus(so_far, before);
      so_far = plus(so_far, __shfl_sync(kAllLanes, before, 0));
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        total = plus(total, Total{pack[j]});
        pack[j] = static_cast<T>(total);
      }
      if (i < length) out.store(row * length + i, length - i, pack);
    }
  }
}

View mirrored(View view) {
  view.address =
      view.data<char>() + (view.shape[-1] - 1) * view.strides[-1] * element_size(view.dtype);
  view.strides[-1] *= -1;
  return view;
}

void cumulative_sum(const CumulativeSum& k, Stream& stream) {
  if (k.in.numel() == 0) return;
  const int64_t length = k.in.shape[-1];
  const int64_t rows = k.in.numel() / length;
  run(is_floating(k.in.dtype) ? cumulative_sum_kernel<float, double>
                              : cumulative_sum_kernel<int64_t, int64_t>,
      grid_for(rows, kThreads / kWarp), stream, k.from_back ? mirrored(k.in) : k.in,
      k.from_back ? mirrored(k.out) : k.out, rows, length);
}

const Register<Reduce> registered_reduce(Device::cuda, reduce);
const Register<FindExtreme> registered_find_extreme(Device::cuda, find_extreme);
const Register<CumulativeSum> registered_cumulative_sum(Device::cuda, cumulative_sum);

}  // namespace
}  // namespace lockstep::cuda
