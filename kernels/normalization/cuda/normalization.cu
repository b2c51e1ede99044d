#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/workspace.hpp"
#include "kernels/normalization/normalization.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

template <class F>
__device__ Pack load_or(const F& values, int64_t column, int64_t left, float absent) {
  return values ? values.load(column, left) : Pack::all(absent);
}

/// A thread's packs of a row. The first few, which are all but in very long rows, are fetched
/// together and stay in registers.
template <class F>
class HeldRow {
 public:
  __device__ __forceinline__ HeldRow(const F& values, int64_t start, int64_t columns)
      : values_(values), start_(start), columns_(columns) {
    Fetched words[kPacksEach];
#pragma unroll
    for (int n = 0; n < kPacksEach; ++n) {
      words[n] = values.fetch(start + column(n), columns - column(n));
    }
#pragma unroll
    for (int n = 0; n < kPacksEach; ++n) held_[n] = values.unpack(words[n]);
  }

  /// Calls body(pack, column, columns left from there).
  template <class Body>
  __device__ __forceinline__ void for_each(Body body) const {
#pragma unroll
    for (int n = 0; n < kPacksEach; ++n) {
      if (column(n) < columns_) body(held_[n], column(n), columns_ - column(n));
    }
    for (int64_t i = column(kPacksEach); i < columns_; i += blockDim.x * kPack) {
      body(values_.load(start_ + i, columns_ - i), i, columns_ - i);
    }
  }

 private:
  __device__ static int column(int n) {
    return static_cast<int>(threadIdx.x + n * blockDim.x) * kPack;
  }

  F values_;
  int64_t start_;
  int64_t columns_;
  Pack held_[kPacksEach];
};

template <class F>
__global__ void __launch_bounds__(kMostThreads)
    normalize_kernel(F input, F weight, F bias, bool centered, float eps, F output,
                     float* statistics, int64_t rows, int64_t columns) {
  for_each_row(rows, [&](int64_t row) {
    const HeldRow<F> held(input, row * columns, columns);
    float mean = 0;
    if (centered) {
      held.for_each([&](const Pack& x, int64_t, int64_t) { mean += pack_reduce(x, Plus()); });
      mean = row_reduce(mean, Plus()) / static_cast<float>(columns);
    }
    float squares = 0;
    held.for_each([&](const Pack& x, int64_t, int64_t left) {
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        if (F::has(j, left)) squares = fmaf(x[j] - mean, x[j] - mean, squares);
      }
    });
    const float scale = 1 / sqrtf(row_reduce(squares, Plus()) / static_cast<float>(columns) + eps);
    held.for_each([&](Pack x, int64_t i, int64_t left) {
      const Pack w = load_or(weight, i, left, 1);
      const Pack b = load_or(bias, i, left, 0);
#pragma unroll
      for (int j = 0; j < kPack; ++j) x[j] = fmaf((x[j] - mean) * scale, w[j], b[j]);
      output.store(row * columns + i, left, x);
    });
    if (threadIdx.x != 0) return;
    statistics[2 * row] = mean;
    statistics[2 * row + 1] = scale;
  });
}

void normalize(const Normalize& k, Stream& stream) {
  const int64_t rows = k.input.shape[0];
  const int64_t columns = k.input.shape[1];
  with_floats_for({k.input, k.weight, k.bias, k.output}, [&]<class F> {
    run(normalize_kernel<F>, grid_for_rows(rows, columns), stream, k.input, k.weight, k.bias,
        k.centered, k.eps, k.output, k.statistics.data<float>(), rows, columns);
  });
}

/// A row's sums of the weighted gradient: as it is, and times the normalised input.
struct Along {
  float ones;
  float normal;
};

/// One pack of a row; all zeros where no element is left.
struct Terms {
  Pack grad;
  Pack normal;

  __device__ void add_to(Along& along, const Pack& weight) const {
#pragma unroll
    for (int j = 0; j < kPack; ++j) {
      along.ones += grad[j] * weight[j];
      along.normal = fmaf(grad[j] * weight[j], normal[j], along.normal);
    }
  }
};

template <class F>
struct Backward {
  F grad_output;
  F input;
  F weight;
  const float* statistics;
  F grad_input;
  Floats chunk_sums;
  int64_t rows;
  int64_t columns;
  bool centered;
  bool add;

  __device__ Terms load(int64_t row, int64_t column, int64_t left) const {
    if (left <= 0) return {};
    const Fetched grad = grad_output.fetch(row * columns + column, left);
    const Fetched x = input.fetch(row * columns + column, left);
    const float mean = statistics[2 * row];
    const float scale = statistics[2 * row + 1];
    Terms terms{grad_output.unpack(grad), input.unpack(x)};
#pragma unroll
    for (int j = 0; j < kPack; ++j)
      terms.normal[j] = F::has(j, left) ? (terms.normal[j] - mean) * scale : 0;
    return terms;
  }
};

// For rows that are too long for one block to hold.
template <class F>
__global__ void __launch_bounds__(kMostThreads) along_kernel(Backward<F> k, Along* of_row) {
  for_each_row(k.rows, [&](int64_t row) {
    Along along{};
    for_each_pack_in_row(k.columns, [&](int64_t i, int64_t left) {
      k.load(row, i, left).add_to(along, load_or(k.weight, i, left, 1));
    });
    along = {row_reduce(along.ones, Plus()), row_reduce(along.normal, Plus())};
    if (threadIdx.x == 0) of_row[row] = along;
  });
}

/// The sum over the threads along x. Calls take turns at two buffers, which spares a barrier.
__device__ Along sum_across(Along along, int turn) {
  __shared__ Along of_warp[2][kWarp];
  const unsigned warps = blockDim.x / kWarp;
  Along* ours = of_warp[turn] + threadIdx.y * warps;
  along = {warp_reduce(along.ones, Plus()), warp_reduce(along.normal, Plus())};
  if (lane() == 0) ours[threadIdx.x / kWarp] = along;
  __syncthreads();
  along = ours[0];
#pragma unroll 1
  for (unsigned warp = 1; warp < warps; ++warp) {
    along = {along.ones + ours[warp].ones, along.normal + ours[warp].normal};
  }
  return along;
}

constexpr int kBackwardThreads = 512;

// All three gradients from one reading of the operands. A block takes a chunk, blockDim.y rows at a
// time, and each thread keeps one pack of columns and their sums in its registers. Longer rows are
// cut along blockIdx.y, and then `of_row` holds their sums.
template <class F>
__global__ void __launch_bounds__(kBackwardThreads, 2)
    normalize_grad_kernel(Backward<F> k, int64_t chunk_rows, const Along* of_row) {
  const int64_t column = (int64_t{blockIdx.y} * blockDim.x + threadIdx.x) * kPack;
  const int64_t end = smaller((blockIdx.x + 1) * chunk_rows, k.rows);
  const float share = 1 / static_cast<float>(k.columns);
  Pack weight_sums{};
  Pack bias_sums{};
  int turn = 0;
  for (int64_t first = blockIdx.x * chunk_rows; first < end; first += blockDim.y, turn ^= 1) {
    const int64_t row = first + threadIdx.y;
    const int64_t left = row < end ? k.columns - column : 0;
    if (const int64_t next = row + blockDim.y; next < end && column < k.columns) {
      k.grad_output.prefetch(next * k.columns + column);
      k.input.prefetch(next * k.columns + column);
      if (k.add) k.grad_input.prefetch(next * k.columns + column);
    }
    Terms terms = k.load(row, column, left);
#pragma unroll
    for (int j = 0; j < kPack; ++j) {
      weight_sums[j] = fmaf(terms.grad[j], terms.normal[j], weight_sums[j]);
      bias_sums[j] += terms.grad[j];
    }
    if (!k.grad_input) continue;

    const Pack weight = load_or(k.weight, column, left, 1);
    Along along{};
    terms.add_to(along, weight);
#pragma unroll
    for (int j = 0; j < kPack; ++j) terms.grad[j] *= weight[j];
    const Fetched old = k.add ? k.grad_input.fetch(row * k.columns + column, left) : Fetched{};
    if (of_row == nullptr) along = sum_across(along, turn);
    if (left <= 0) continue;
    if (of_row != nullptr) along = of_row[row];
    const float shift = k.centered ? along.ones * share : 0;
    const float scale = k.statistics[2 * row + 1];
    Pack result = k.grad_input.unpack(old);
#pragma unroll
    for (int j = 0; j < kPack; ++j) {
      result[j] += fmaf(-terms.normal[j], along.normal * share, terms.grad[j] - shift) * scale;
    }
    k.grad_input.store(row * k.columns + column, left, result);
  }
  if (!k.chunk_sums) return;
  const int64_t at = 2 * k.columns * blockIdx.x + column;
  const int64_t left = threadIdx.y == 0 ? k.columns - column : 0;
  k.chunk_sums.store(at, left, sum_down(weight_sums));
  k.chunk_sums.store(at + k.columns, left, sum_down(bias_sums));
}

constexpr int kChunkAdders = 32;

// A block takes 32 columns. Its warps take the chunks in turns, and then their sums are added in
// order.
__global__ void __launch_bounds__(kWarp* kChunkAdders)
    add_chunks_kernel(const float* sums, int64_t chunks, int64_t columns, float* grad_weight,
                      float* grad_bias) {
  __shared__ float of_warp[kChunkAdders][kWarp];
  const int64_t i = thread_in_grid();
  float total = 0;
#pragma unroll 8
  for (int64_t chunk = threadIdx.y; chunk < chunks && i < 2 * columns; chunk += kChunkAdders) {
    total += sums[2 * columns * chunk + i];
  }
  of_warp[threadIdx.y][threadIdx.x] = total;
  __syncthreads();
  float* result = i < columns ? grad_weight : grad_bias;
  if (threadIdx.y != 0 || i >= 2 * columns || result == nullptr) return;
  for (int warp = 1; warp < kChunkAdders; ++warp) total += of_warp[warp][threadIdx.x];
  result[i < columns ? i : i - columns] = total;
}

template <class F>
void normalize_grad_as(const NormalizeGrad& k, Stream& stream) {
  const int64_t rows = k.input.shape[0];
  const int64_t columns = k.input.shape[1];
  const Backward<F> operands{
      k.grad_output, k.input, k.weight,   k.statistics.data<float>(), k.grad_input, k.chunk_sums,
      rows,          columns, k.centered, k.add_to_grad_input};
  const int64_t chunk_rows = normalize_chunk_rows(rows);
  const int64_t chunks = divide_up(rows, chunk_rows);
  const int64_t warps = divide_up(columns, kWarp * kPack);
  const int64_t cuts = divide_up(warps, kBackwardThreads / kWarp);
  const auto across = static_cast<unsigned>(divide_up(warps, cuts) * kWarp);
  const unsigned down = kBackwardThreads / across;
  View of_row;
  if (cuts > 1 && k.grad_input && rows > 0) {
    of_row = workspace({rows, 2}, DType::float32);
    run(along_kernel<F>, grid_for_rows(rows, columns), stream, operands, of_row.data<Along>());
  }
  const Grid grid{{static_cast<unsigned>(chunks), static_cast<unsigned>(cuts)},
                  {across, down},
                  sizeof(Pack) * across * down};
  run(normalize_grad_kernel<F>, grid, stream, operands, chunk_rows, of_row.data<Along>());
  if (!k.grad_weight && !k.grad_bias) return;
  run(add_chunks_kernel,
      {static_cast<unsigned>(divide_up(2 * columns, kWarp)), {kWarp, kChunkAdders}}, stream,
      k.chunk_sums.data<float>(), chunks, columns, k.grad_weight.data<float>(),
      k.grad_bias.data<float>());
}

void normalize_grad(const NormalizeGrad& k, Stream& stream) {
  with_floats_for({k.grad_output, k.input, k.weight, k.grad_input},
                  [&]<class F> { normalize_grad_as<F>(k, stream); });
}

const Register<Normalize> registered_normalize(Device::cuda, normalize);
const Register<NormalizeGrad> registered_normalize_grad(Device::cuda, normalize_grad);

}  // namespace
}  // namespace lockstep::cuda
