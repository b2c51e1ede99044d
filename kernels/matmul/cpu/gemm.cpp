// Shares matrix products among threads. No way of sharing changes the order of a sum.
#include "kernels/matmul/cpu/gemm.hpp"

#include <algorithm>
#include <atomic>

#include "kernels/matmul/cpu/gemm_few_rows.hpp"
#include "kernels/matmul/cpu/gemm_serial.hpp"
#include "kernels/matmul/cpu/gemm_stealing.hpp"
#include "runtime/threads/parallel.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace lockstep::kernels::cpu {
namespace {

// A product of few rows takes its time in reading `b`, so it counts as one of more rows.
int useful_threads(const Gemm& product) {
  constexpr double kLeastMultiplies = 1 << 18;
  const double multiplies = static_cast<double>(std::max<int64_t>(product.m, 16)) *
                            static_cast<double>(product.n) * static_cast<double>(product.k);
  if (multiplies < 2 * kLeastMultiplies || ThreadPool::inside_part()) return 1;
  return static_cast<int>(std::min<double>(num_threads(), multiplies / kLeastMultiplies));
}

struct Grid {
  int rows = 1;
  int columns = 1;
};

constexpr int64_t kRowCut = 2;

// Makes the largest part as cheap as can be. Besides its multiplications, a part pays for packing
// its columns of `b` and for reading its rows of `a`.
Grid choose_grid(const Gemm& product, int threads) {
  constexpr int64_t kPackCost = 16;
  const int64_t read_cost = product.a.column_stride == 1 ? 6 : kPackCost;
  Grid best;
  int64_t least = INT64_MAX;
  for (int rows = threads; rows >= 1; --rows) {
    const int columns = threads / rows;
    const int64_t m = ceil_div(product.m, rows * kRowCut) * kRowCut;
    const int64_t n =
        std::min(product.n, ceil_div(product.n, columns * kGemmColumnGrain) * kGemmColumnGrain);
    const int64_t cost = m * n + n * kPackCost + m * read_cost;
    if (cost < least) {
      least = cost;
      best = {rows, columns};
    }
  }
  return best;
}

int64_t cut(int64_t size, int64_t grain, int index, int parts) {
  return std::min(size, ceil_div(size, grain) * index / parts * grain);
}

void multiply_by_grid(const Gemm& whole, const Grid& grid) {
  const int parts = grid.rows * grid.columns;
  std::vector<StealableRows> stealable(parts);
  parallel_parts(parts, [&](int part) {
    const int i = part / grid.columns;
    const int j = part % grid.columns;
    const int64_t row = cut(whole.m, kRowCut, i, grid.rows);
    const int64_t column = cut(whole.n, kGemmColumnGrain, j, grid.columns);
    const int64_t rows = cut(whole.m, kRowCut, i + 1, grid.rows) - row;
    const int64_t columns = cut(whole.n, kGemmColumnGrain, j + 1, grid.columns) - column;
    if (columns > 0) gemm_stealable(part_of(whole, row, rows, column, columns), stealable[part], 0);
    for (int step = 1; step < parts; ++step) {
      while (const auto stolen = stealable[(part + step) % parts].steal()) {
        gemm_stealable(stolen->product, stealable[part], stolen->first_pass);
      }
    }
  });
}

// A small layer's weight gradient sums over samples. Split by runs, each thread reads only the
// samples that it computed itself, and packs only its own part of `b`.
bool splits_into_runs(const Gemm& product, int threads) {
  constexpr int64_t kMostPartialFloats = 1 << 18;
  const int64_t runs = ceil_div(product.k, run_length(product.k));
  return product.a.column_stride != 1 && product.epilogue == Epilogue::none &&
         product.out.dtype == DType::float32 && (runs % threads == 0 || runs >= 8 * threads) &&
         (runs - 1) * product.m * (product.n + 1) <= kMostPartialFloats;
}

void multiply_by_runs(const Gemm& whole) {
  constexpr int kPartialsSlot = kGemmScratchSlot + 1;
  const int64_t length = run_length(whole.k);
  const int64_t runs = ceil_div(whole.k, length);
  // Each run after the first has a matrix of its own, followed by its row sums.
  const int64_t outputs = whole.m * whole.n;
  const int64_t size = outputs + whole.m;
  auto* partials =
      reinterpret_cast<float*>(thread_scratch(kPartialsSlot, (runs - 1) * size * sizeof(float)));
  parallel_for(runs, 1, [&](int64_t begin, int64_t end) {
    for (int64_t run = begin; run < end; ++run) {
      Gemm part = whole;
      part.k = std::min(length, whole.k - run * length);
      part.a = whole.a.from(0, run * length);
      part.b = whole.b.from(run * length, 0);
      if (run > 0) {
        float* partial = partials + (run - 1) * size;
        part.out = row_major(partial, whole.n);
        part.bias = part.addend = {};
        if (whole.row_sums != nullptr) part.row_sums = partial + outputs;
      }
      gemm_serial(part);
    }
  });
  parallel_for(whole.m, 16, [&](int64_t begin, int64_t end) {
    for (int64_t run = 1; run < runs; ++run) {
      const float* partial = partials + (run - 1) * size;
      for (int64_t row = begin; row < end; ++row) {
        add_floats(partial + row * whole.n, whole.out.from(row, 0).floats(), whole.n,
                   flushes_subnormals(whole));
      }
      if (whole.row_sums != nullptr)
        add_floats(partial + outputs + begin, whole.row_sums + begin, end - begin);
    }
  });
}

Gemm batch_item(const Matmul& kernel, int64_t item) {
  const auto at = [&](const View& view) {
    Matrix matrix = matrix_of(view);
    if (view.dim() == 3) {
      matrix.data = view.data<std::byte>() + item * view.strides[0] * element_size(view.dtype);
    }
    return matrix;
  };
  return {.m = kernel.out.shape[-2],
          .n = kernel.out.shape[-1],
          .k = kernel.a.shape[-1],
          .a = at(kernel.a),
          .b = at(kernel.b),
          .out = at(kernel.out),
          .bias = row_major(kernel.bias.address, 0, kernel.bias.dtype),
          .addend = at(kernel.addend),
          .epilogue = kernel.epilogue,
          .aux = at(kernel.aux),
          .row_sums = kernel.row_sums.data<float>()};
}

void matmul(const Matmul& kernel, Stream& /*stream*/) {
  const int64_t batch = kernel.out.dim() == 3 ? kernel.out.shape[0] : 1;
  const auto run_items = [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) gemm(batch_item(kernel, item));
  };
  // Each thread takes whole items; those left over are each shared by all.
  const int64_t dealt = batch - batch % num_threads();
  parallel_for(dealt, 1, run_items);
  run_items(dealt, batch);
}

// All threads share a product that is a large part of the work. They take the others whole, the
// largest first.
void grouped_matmul(const GroupedMatmul& kernel, Stream& /*stream*/) {
  const double large = kernel.operations() / (4.0 * num_threads());
  std::vector<Gemm> small;
  for (const Matmul& product : kernel.products) {
    if (product.operations() > large) {
      gemm(batch_item(product, 0));
    } else {
      small.push_back(batch_item(product, 0));
    }
  }
  std::ranges::sort(small, std::greater(), [](const Gemm& each) { return each.m * each.k; });
  std::atomic<size_t> next = 0;
  parallel_parts(num_threads(), [&](int /*part*/) {
    for (size_t index = next++; index < small.size(); index = next++) gemm(small[index]);
  });
}

const Register<Matmul> registered_matmul(Device::cpu, matmul);
const Register<GroupedMatmul> registered_grouped_matmul(Device::cpu, grouped_matmul);

}  // namespace

void gemm(const Gemm& product) {
  const int threads = useful_threads(product);
  if (has_few_rows(product)) return multiply_few_rows(product, threads);
  if (threads == 1) return gemm_serial(product);
  if (splits_into_runs(product, threads)) return multiply_by_runs(product);
  multiply_by_grid(product, choose_grid(product, threads));
}

}  // namespace lockstep::kernels::cpu
