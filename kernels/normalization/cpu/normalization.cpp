#include "kernels/normalization/normalization.hpp"

#include "kernels/simd/rows.hpp"
#include "kernels/simd/targets.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/normalization/cpu/normalization.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kGrain = 4096;  // elements

/// Scratch for `count` rows.
float* row_buffers(int64_t count, int64_t columns) {
  return reinterpret_cast<float*>(thread_scratch(0, count * columns * sizeof(float)));
}

const float* read_or_fill(const View& view, float absent, int64_t columns, float* buffer) {
  if (view) return read_row(view, 0, columns, buffer);
  std::fill_n(buffer, columns, absent);
  return buffer;
}

/// Each pass over a row waits for the sum of the pass before, so several rows go through each pass
/// together.
constexpr int64_t kRowsTogether = 4;

void normalize_rows(const Normalize& k, int64_t begin, int64_t end) {
  const int64_t columns = k.input.shape[1];
  const float share = 1 / static_cast<float>(columns);
  float* buffers = row_buffers(2 + kRowsTogether, columns);
  const float* weight = read_or_fill(k.weight, 1, columns, buffers);
  const float* bias = read_or_fill(k.bias, 0, columns, buffers + columns);
  for (int64_t first = begin; first < end; first += kRowsTogether) {
    const int64_t rows = std::min(kRowsTogether, end - first);
    const float* inputs = read_row(k.input, first * columns, rows * columns, buffers + 2 * columns);
    float* outputs = row_to_write(k.output, first * columns, buffers + 2 * columns);
    float* statistics = k.statistics.data<float>() + 2 * first;
    for (int64_t r = 0; r < rows; ++r) {
      const float* x = inputs + r * columns;
      const auto value = [&](int64_t i, int64_t lanes)
                             LOCKSTEP_INLINE { return load(x + i, lanes); };
      statistics[2 * r] =
          k.centered ? sum_vectors(columns, value) / static_cast<float>(columns) : 0;
    }
    for (int64_t r = 0; r < rows; ++r) {
      const float* x = inputs + r * columns;
      const Floats mean = splat(statistics[2 * r]);
      const float squares = sum_vectors(columns, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
        const Floats deviation = load(x + i, lanes) - mean;
        return deviation * deviation;
      });
      statistics[2 * r + 1] = 1 / std::sqrt(squares * share + k.eps);
    }
    for (int64_t r = 0; r < rows; ++r) {
      const float* x = inputs + r * columns;
      float* y = outputs + r * columns;
      const Floats mean = splat(statistics[2 * r]);
      const Floats scale = splat(statistics[2 * r + 1]);
      for_each_vector(columns, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
        const Floats normal = (load(x + i, lanes) - mean) * scale;
        store(hn::MulAdd(normal, load(weight + i, lanes), load(bias + i, lanes)), y + i, lanes);
      });
    }
    write_row(k.output, first * columns, rows * columns, outputs);
  }
}

void normalize(const Normalize& k) {
  parallel_for(k.input.shape[0], kGrain / k.input.shape[1],
               [&](int64_t begin, int64_t end) { normalize_rows(k, begin, end); });
}

/// `sums` receives the weight's gradient over these rows, and then the bias's.
void backward_rows(const NormalizeGrad& k, int64_t begin, int64_t end, float* sums) {
  const int64_t columns = k.input.shape[1];
  const int64_t block = kRowsTogether * columns;
  const float share = 1 / static_cast<float>(columns);
  float* buffers = row_buffers(3 + 3 * kRowsTogether, columns);
  const float* weight = read_or_fill(k.weight, 1, columns, buffers + 3 * block);
  float* weight_sums = sums != nullptr ? sums : buffers + 3 * block + columns;
  float* bias_sums = weight_sums + columns;
  std::fill_n(weight_sums, 2 * columns, 0.0F);
  const bool add = k.add_to_grad_input;

  for (int64_t first = begin; first < end; first += kRowsTogether) {
    const int64_t rows = std::min(kRowsTogether, end - first);
    const int64_t offset = first * columns;
    const float* inputs = read_row(k.input, offset, rows * columns, buffers);
    const float* grads = read_row(k.grad_output, offset, rows * columns, buffers + block);
    const float* statistics = k.statistics.data<float>() + 2 * first;
    float along_ones[kRowsTogether], along_normal[kRowsTogether];
    for (int64_t r = 0; r < rows; ++r) {
      const float* x = inputs + r * columns;
      const float* g = grads + r * columns;
      const Floats mean = splat(statistics[2 * r]);
      const Floats scale = splat(statistics[2 * r + 1]);
      LaneSums sum, dot;
      for_each_part(columns, [&](int64_t i, int64_t lanes, int part) LOCKSTEP_INLINE {
        const Floats grad = load(g + i, lanes);
        const Floats product = grad * ((load(x + i, lanes) - mean) * scale);
        const Floats w = load(weight + i, lanes);
        sum[part] = hn::MulAdd(grad, w, sum[part]);
        dot[part] = hn::MulAdd(product, w, dot[part]);
        store(load(weight_sums + i, lanes) + product, weight_sums + i, lanes);
        store(load(bias_sums + i, lanes) + grad, bias_sums + i, lanes);
      });
      along_ones[r] = k.centered ? sum.total() * share : 0;
      along_normal[r] = dot.total() * share;
    }
    if (!k.grad_input) continue;

    float* results = row_to_write(k.grad_input, offset, buffers + 2 * block);
    if (add) read_row(k.grad_input, offset, rows * columns, results);
    for (int64_t r = 0; r < rows; ++r) {
      const float* x = inputs + r * columns;
      const float* g = grads + r * columns;
      float* result = results + r * columns;
      const Floats mean = splat(statistics[2 * r]);
      const Floats scale = splat(statistics[2 * r + 1]);
      const Floats shift = splat(along_ones[r]);
      const Floats slope = splat(along_normal[r]) * scale;
      for_each_vector(columns, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
        const Floats centered = hn::MulSub(load(g + i, lanes), load(weight + i, lanes), shift);
        const Floats grad = hn::NegMulAdd(load(x + i, lanes) - mean, slope, centered) * scale;
        store(add ? load(result + i, lanes) + grad : grad, result + i, lanes);
      });
    }
    write_row(k.grad_input, offset, rows * columns, results);
  }
}

/// result = the sum, in order, of rows that lie `stride` apart.
void add_chunks(const float* sums, int64_t chunks, int64_t stride, const View& result) {
  if (!result) return;
  float* total = result.data<float>();
  const int64_t columns = result.numel();
  std::fill_n(total, columns, 0.0F);
  for (int64_t chunk = 0; chunk < chunks; ++chunk, sums += stride) {
    for_each_vector(columns, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
      store(load(total + i, lanes) + load(sums + i, lanes), total + i, lanes);
    });
  }
}

void normalize_backward(const NormalizeGrad& k) {
  const int64_t rows = k.input.shape[0];
  const int64_t columns = k.input.shape[1];
  const int64_t chunk_rows = normalize_chunk_rows(rows);
  const int64_t chunks = (rows + chunk_rows - 1) / chunk_rows;
  float* sums = k.chunk_sums.data<float>();
  parallel_for(chunks, kGrain / (chunk_rows * columns), [&](int64_t begin, int64_t end) {
    for (int64_t chunk = begin; chunk < end; ++chunk) {
      backward_rows(k, chunk * chunk_rows, std::min(rows, (chunk + 1) * chunk_rows),
                    k.chunk_sums ? sums + chunk * 2 * columns : nullptr);
    }
  });
  add_chunks(sums, chunks, 2 * columns, k.grad_weight);
  add_chunks(chunks > 0 ? sums + columns : sums, chunks, 2 * columns, k.grad_bias);
}

}  // namespace
}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
LOCKSTEP_REGISTER_SIMD(Normalize, normalize);
LOCKSTEP_REGISTER_SIMD(NormalizeGrad, normalize_backward);
}  // namespace lockstep::kernels
#endif
