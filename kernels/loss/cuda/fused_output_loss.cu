// The product's epilogue turns logits into weights, exp(logit - shift), and stores those in bf16.
// The softmax is the weights over their row's sum, and that division moves to the narrow operands
// of the two gradients' products. So no pass goes over the classes but the products' own.
//
// The shift must be known beforehand, so it is the target's logit. A row in which another logit is
// far above that one would overflow; then the product runs again, with that row's largest logit.
#include "kernels/loss/cuda/fused_output_loss.hpp"

#include <climits>

#include "kernels/cuda/matrix16.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/workspace.hpp"
#include "kernels/matmul/cuda/fused_product.cuh"

namespace lockstep::cuda {
namespace {

using Usual = FloatsAs<true>;

constexpr float kMostAboveShift = 40;
constexpr int kNoPeak = INT_MIN;

/// Maps between floats and integers of the same order, in either direction.
__device__ int ordered(int bits) { return bits < 0 ? bits ^ INT_MAX : bits; }

struct Row {
  int target;  // or -1, where it is ignored
  float first_shift;
  int peak;         // the largest logit, ordered(), if that is too far above the first shift
  float at_target;  // the logit less the shift
};

struct Chunk {
  Row* rows;
  float* partial_sums;  // [rows, tiles], without the target's weight
  int* runs_again;
  Matrix16 weights;  // without rows where no gradient is wanted
  int count;
  int classes;
  int tiles;
  int width;
};

__global__ void __launch_bounds__(kMostThreads)
    begin_rows_kernel(Chunk k, Usual hidden, Usual weight, const int64_t* targets,
                      int64_t ignore_index) {
  for_each_row(k.count, [&](int64_t r) {
    const int64_t target = targets[r];
    // The host has not yet seen whether TargetShare refused a target.
    const bool counts = target != ignore_index && target >= 0 && target < k.classes;
    float logit = 0;
    for_each_pack_in_row(counts ? k.width : 0, [&](int64_t i, int64_t left) {
      const Pack x = hidden.load(r * k.width + i, left);
      const Pack w = weight.load(target * k.width + i, left);
#pragma unroll
      for (int j = 0; j < kPack; ++j) logit = fmaf(x[j], w[j], logit);
    });
    logit = row_reduce(logit, Plus());
    if (threadIdx.x != 0) return;
    k.rows[r] = {counts ? static_cast<int>(target) : -1, logit, kNoPeak, 0};
    if (r == 0) *k.runs_again = 0;
  });
}

#pragma nv_diag_suppress declared_but_not_referenced  // only Hopper's code calls it
struct Weigh {
  using Tile = ProductTile;
  Chunk k;
  bool is_second;

  __device__ bool is_wanted() const { return !is_second || *k.runs_again != 0; }

  __device__ __forceinline__ void operator()(Tile& tile, int row, int column, Square& via) const {
#pragma unroll
    for (int i = 0; i < kTileDown; ++i) weigh_band(tile[i], row + i * kSquare, column, via);
  }

  __device__ __forceinline__ void weigh_band(Sums (&band)[kTileAcross], int top, int column,
                                             Square& via) const {
    int targets[2];
    float shifts[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Row own = k.rows[Least()(top + Sums::row(half), k.count - 1)];
      targets[half] = top + Sums::row(half) < k.count ? own.target : -1;
      shifts[half] =
          is_second && own.peak != kNoPeak ? __int_as_float(ordered(own.peak)) : own.first_shift;
    }
    float tops[2] = {-INFINITY, -INFINITY};
    float totals[2] = {};
#pragma unroll
    for (int j = 0; j < kTileAcross; ++j) {
      Sums& logits = band[j];
      const int left = column + j * kSquare;
      if (const int end = k.classes - left; end < kSquare)
        keep_columns(logits, {0, 0}, {end, end}, -INFINITY);
      const int at[2] = {targets[0] - left, targets[1] - left};
      if (static_cast<unsigned>(at[0]) < kSquare || static_cast<unsigned>(at[1]) < kSquare) {
        take_out_targets(logits, top, at, shifts);
      }
      for_each_sum([&](int i) {
        const int half = Sums::half(i);
        tops[half] = fmaxf(tops[half], logits[i]);
        logits[i] = quick_exp2((logits[i] - shifts[half]) * kLog2E);
        totals[half] += logits[i];
      });
      if (k.weights.rows > 0) k.weights.write(rounded<__nv_bfloat16>(logits), via, top, left);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = across_sums_row(totals[half], Plus());
      const int64_t r = top + Sums::row(half);
      if (targets[half] < 0) continue;
      if (lane() % 4 == 0) k.partial_sums[r * k.tiles + column / kTileColumns] = total;
      if (is_second || !(tops[half] > shifts[half] + kMostAboveShift)) continue;
      atomicMax(&k.rows[r].peak, ordered(__float_as_int(tops[half])));
      atomicMax(k.runs_again, 1);
    }
  }

  // The sum of the others is then exact even where it is tiny, and it is the target's gradient.
  __device__ __forceinline__ void take_out_targets(Sums& logits, int top, const int (&at)[2],
                                                   const float (&shifts)[2]) const {
    float found[2] = {};
    bool holds[2] = {};
    for_each_sum([&](int i) {
      const int half = Sums::half(i);
      if (Sums::column(i) != at[half]) return;
      holds[half] = true;
      found[half] = logits[i];
      logits[i] = -INFINITY;
    });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (holds[half]) k.rows[top + Sums::row(half)].at_target = found[half] - shifts[half];
    }
  }
};

// Leaves each row's factor in `scales`, and the hidden row times that in `scaled`.
__global__ void __launch_bounds__(kMostThreads)
    end_rows_kernel(Chunk k, const float* factor, float* losses, float* scales, Usual hidden,
                    Usual scaled) {
  for_each_row(k.count, [&](int64_t r) {
    const Row row = k.rows[r];
    const bool counts = row.target >= 0;
    float others = 0;
    for (int i = static_cast<int>(threadIdx.x); counts && i < k.tiles;
         i += static_cast<int>(blockDim.x)) {
      others += k.partial_sums[r * k.tiles + i];
    }
    others = row_reduce(others, Plus());
    const float total = others + expf(row.at_target);
    const float scale = counts ? *factor / total : 0;
    if (threadIdx.x == 0) {
      losses[r] = !counts               ? 0
                  : row.peak == kNoPeak ? log1pf(others * expf(-row.at_target))
                                        : logf(total) - row.at_target;
      scales[r] = scale;
    }
    if (k.weights.rows == 0) return;
    const Usual weights(k.weights.word(static_cast<int>(r), 0), DType::bfloat16);
    if (counts && threadIdx.x == 0) weights.set(row.target, -others);
    for_each_pack_in_row(counts ? 0 : k.classes,
                         [&](int64_t i, int64_t left) { weights.store(i, left, Pack{}); });
    for_each_pack_in_row(scaled ? k.width : 0, [&](int64_t i, int64_t left) {
      Pack x = hidden.load(r * k.width + i, left);
      for (float& value : x.values) value *= scale;
      scaled.store(r * k.width + i, left, x);
    });
  });
}

__global__ void __launch_bounds__(kMostThreads)
    scale_rows_kernel(Floats values, const float* scales, int64_t rows, int64_t width) {
  for_each_row(rows, [&](int64_t r) {
    for_each_pack_in_row(width, [&](int64_t i, int64_t left) {
      Pack x = values.load(r * width + i, left);
      for (float& value : x.values) value *= scales[r];
      values.store(r * width + i, left, x);
    });
  });
}

}  // namespace

bool try_fused_output_loss(const kernels::OutputLoss& k, Stream& stream) {
  const int64_t rows = k.hidden.shape[0];
  const int64_t width = k.hidden.shape[1];
  const int64_t classes = k.weight.shape[0];
  // With so few classes, scaling the narrow operands would cost more than it saves.
  if (classes < width || !suits_fused_product(k.hidden, k.weight)) return false;
  const int64_t tiles = divide_up(classes, kTileColumns);
  const View notes = workspace({rows, sizeof(Row)}, DType::uint8);
  const View runs_again = workspace({1}, DType::int32);
  const View scales = workspace({rows}, DType::float32);
  // The logits' place holds the scaled rows, and then the partial sums.
  View scaled = k.hidden;
  scaled.address = k.logits.address;
  if (!k.grad_weight) scaled = {};
  const Chunk chunk{notes.data<Row>(),       k.logits.data<float>() + rows * width / 2,
                    runs_again.data<int>(),  Matrix16::of(k.grad_logits),
                    static_cast<int>(rows),  static_cast<int>(classes),
                    static_cast<int>(tiles), static_cast<int>(width)};
  const Grid by_rows = grid_for_rows(rows, width);
  run(begin_rows_kernel, by_rows, stream, chunk, k.hidden, k.weight, k.targets.data<int64_t>(),
      k.ignore_index);
  for (const bool is_second : {false, true}) {
    fused_product(k.hidden, k.weight, Weigh{chunk, is_second}, stream);
  }
  run(end_rows_kernel, by_rows, stream, chunk, k.factor.data<float>(), k.losses.data<float>(),
      scales.data<float>(), k.hidden, scaled);
  kernels::multiply_out_gradients(Device::cuda, k, scaled);
  if (k.grad_hidden)
    run(scale_rows_kernel, by_rows, stream, k.grad_hidden, scales.data<float>(), rows, width);
  return true;
}

}  // namespace lockstep::cuda
