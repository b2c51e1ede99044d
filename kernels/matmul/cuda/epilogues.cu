#include "kernels/cuda/gelu.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/workspace.hpp"
#include "kernels/matmul/cuda/epilogues.hpp"

namespace lockstep::cuda {
namespace {

using kernels::Epilogue;

struct Matrices {
  Floats values;
  int64_t batch_stride = 0;
  int64_t row_stride = 0;

  Matrices(const View& view) : values(view) {
    if (view.dim() == 3) batch_stride = view.strides[0], row_stride = view.strides[1];
  }
  __device__ int64_t at(int64_t batch, int64_t row, int64_t column) const {
    return batch * batch_stride + row * row_stride + column;
  }
};

__global__ void finish_product_kernel(Matrices out, Floats bias, Matrices addend, Matrices aux,
                                      Epilogue epilogue, bool has_product, int64_t packs,
                                      int64_t rows, int64_t columns) {
  const int64_t packs_in_row = divide_up(columns, kPack);
  for (int64_t i = thread_in_grid(); i < packs; i += threads_in_grid()) {
    const int64_t line = i / packs_in_row;
    const int64_t column = (i - line * packs_in_row) * kPack;
    const int64_t batch = line / rows;
    const int64_t row = line - batch * rows;
    const int64_t left = columns - column;
    const auto load = [&](const Matrices& from) {
      return from.values.load(from.at(batch, row, column), left);
    };
    Pack sums = has_product ? load(out) : Pack{};
    const Pack biases = bias ? bias.load(column, left) : Pack{};
    const Pack addends = addend.values ? load(addend) : Pack{};
#pragma unroll
    for (int j = 0; j < kPack; ++j) sums[j] = sums[j] + biases[j] + addends[j];
    if (epilogue == Epilogue::gelu) {
      if (aux.values) aux.values.store(aux.at(batch, row, column), left, sums);
#pragma unroll
      for (int j = 0; j < kPack; ++j) sums[j] = gelu_tanh(sums[j]);
    } else if (epilogue == Epilogue::gelu_grad) {
      const Pack inputs = load(aux);
#pragma unroll
      for (int j = 0; j < kPack; ++j) sums[j] *= gelu_tanh_derivative(inputs[j]);
    }
    out.values.store(out.at(batch, row, column), left, sums);
  }
}

constexpr int kSumWarps = 16;
constexpr int kSumSpan = 256;

// sums[part, row] for runs of kSumSpan columns, which a block's warps take in turns. A lane takes a
// pack of rows, which are adjacent in memory in the case that matters: a bias's gradient.
template <class F>
__global__ void __launch_bounds__(kSumWarps* kWarp)
    sum_rows_kernel(F matrix, int64_t rows, int64_t columns, int64_t row_stride,
                    int64_t column_stride, Floats sums) {
  constexpr int kInFlight = 4;
  const auto strips = static_cast<unsigned>(divide_up(rows, kWarp * kPack));
  const int64_t part = blockIdx.x / strips;
  const int64_t row = (int64_t{blockIdx.x % strips} * kWarp + threadIdx.x) * kPack;
  Pack total{};
  for (int turn = 0; turn < kSumSpan / kSumWarps; turn += kInFlight) {
    Fetched words[kInFlight] = {};
    const auto column = [&](int i) {
      return part * kSumSpan + (turn + i) * kSumWarps + threadIdx.y;
    };
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (row_stride == 1 && column(i) < columns)
        words[i] = matrix.fetch(row + column(i) * column_stride, rows - row);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      Pack terms = matrix.unpack(words[i]);
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        if (std::is_same_v<F, Floats> && row_stride != 1 && row + j < rows && column(i) < columns) {
          terms[j] = matrix[(row + j) * row_stride + column(i) * column_stride];
        }
        total[j] += terms[j];
      }
    }
  }
  total = sum_down(total);
  if (threadIdx.y == 0) sums.store(part * rows + row, rows - row, total);
}

__global__ void finish_convolution_kernel(const float* sums, Floats bias, Floats output,
                                          int64_t count, int64_t channels, int64_t pixels) {
  for (int64_t i = thread_in_grid(); i < count; i += threads_in_grid()) {
    output.set(i, bias ? sums[i] + bias[i / pixels % channels] : sums[i]);
  }
}

}  // namespace

void finish_product(const kernels::Matmul& k, Stream& stream) {
  const Shape& shape = k.out.shape;
  const int64_t packs = shape[0] * shape[1] * divide_up(shape[2], kPack);
  run(finish_product_kernel, grid_for(packs), stream, k.out, k.bias, k.addend, k.aux, k.epilogue,
      k.a.shape[2] > 0, packs, shape[1], shape[2]);
}

void sum_rows(const View& matrix, const View& sums, Stream& stream) {
  const int64_t rows = matrix.shape[0];
  const int64_t parts = std::max<int64_t>(divide_up(matrix.shape[1], kSumSpan), 1);
  View partial = parts == 1 ? sums : workspace({parts, rows}, DType::float32);
  const Grid grid{static_cast<unsigned>(parts * divide_up(rows, kWarp * kPack)),
                  {kWarp, kSumWarps},
                  sizeof(Pack) * kWarp * kSumWarps};
  with_floats_for({kernels::transposed(matrix)}, [&]<class F> {
    run(sum_rows_kernel<F>, grid, stream, matrix, rows, matrix.shape[1], matrix.strides[0],
        matrix.strides[1], partial);
  });
  if (parts == 1) return;
  partial.shape = {rows, parts};
  partial.strides = {1, rows};
  sum_rows(partial, sums, stream);
}

void finish_convolution(const View& sums, const View& bias, const View& output, Stream& stream) {
  run(finish_convolution_kernel, grid_for(output.numel()), stream, sums.data<float>(), bias, output,
      output.numel(), output.shape[1], output.shape[2] * output.shape[3]);
}

}  // namespace lockstep::cuda
