// Attention that never stores its scores. A block owns a tile of one result and walks the other
// sequence in order, so no sum needs an atomic. Heads wider than a tile take several blocks.
#include "kernels/attention/cuda/tiled_attention.hpp"
#include "kernels/attention/cuda/tiles.cuh"
#include "kernels/cuda/warp.cuh"
#include "kernels/cuda/workspace.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

// A tile of rows of one head.
struct Place {
  int64_t batch;
  int64_t head;
  int64_t row;
};

struct Heads {
  Floats values;
  int64_t strides[3];
  int64_t heads;
  int64_t rows;
  int64_t width;

  Heads(const View& view)
      : values(view),
        strides{view.strides[0], view.strides[1], view.strides[2]},
        heads(view.shape[1]),
        rows(view.shape[2]),
        width(view.shape[3]) {}

  __device__ RowTile tile(const Place& at) const {
    return {values, at.batch * strides[0] + at.head * strides[1] + at.row * strides[2], strides[2],
            up_to_a_tile(rows - at.row), width};
  }
  __device__ int64_t row_number(const Place& at) const {
    return (at.batch * heads + at.head) * rows + at.row;
  }
  __device__ Place place_of_block() const {
    const int64_t tiles = divide_up(rows, kTile);
    return {blockIdx.x / tiles / heads, blockIdx.x / tiles % heads, blockIdx.x % tiles * kTile};
  }
};

Grid grid_over(const View& view) {
  const Shape& shape = view.shape;
  return {{static_cast<unsigned>(shape[0] * shape[1] * divide_up(shape[2], kTile)),
           static_cast<unsigned>(divide_up(shape[3], kTile))},
          kThreads,
          kTileSharedBytes};
}

__device__ int64_t column_of_block() { return int64_t{blockIdx.y} * kTile; }

struct Problem {
  Heads query;
  Heads key;
  Heads value;
  float scale;
  int64_t reach;  // query i sees the keys up to i + reach
  const int32_t* starts;
  float dropout;
  RandomDraw draw;
  float softcap;

  Problem(const AttentionProblem& p)
      : query(p.query),
        key(p.key),
        value(p.value),
        scale(p.scale),
        reach(p.causal ? std::min(p.query_offset, key.rows) : key.rows),
        starts(p.document_starts.data<int32_t>()),
        dropout(p.dropout),
        draw(p.draw),
        softcap(p.softcap) {}

  __device__ int64_t group() const { return query.heads / key.heads; }
  __device__ int64_t first_key(int64_t batch, int64_t row) const {
    return starts != nullptr ? starts[batch * query.rows + row] : 0;
  }
  __device__ int64_t last_key(int64_t row) const {
    return row + reach < key.rows ? row + reach : key.rows - 1;
  }

  // The first key that any of these queries sees.
  __device__ int64_t earliest_key(const Place& queries) const {
    const int count = query.tile(queries).count;
    int64_t first = first_key(queries.batch, queries.row);
    for (int i = 1; i < count && first > 0; ++i) {
      const int64_t other = first_key(queries.batch, queries.row + i);
      if (other < first) first = other;
    }
    return first;
  }

  // Calls visit(keys) for the tiles of keys that some of these queries see.
  template <class Visit>
  __device__ __forceinline__ void for_each_key_tile(const Place& queries, Visit visit) const {
    const int64_t first = earliest_key(queries);
    const int64_t last = last_key(queries.row + query.tile(queries).count - 1);
    for (int64_t row = first > 0 ? first / kTile * kTile : 0; row <= last; row += kTile) {
      visit(Place{queries.batch, queries.head / group(), row});
    }
  }

  // Scaled, and minus infinity where a key is not seen.
  __device__ __forceinline__ void score(Held& scores, const Place& queries,
                                        const Place& keys) const {
    add_dot_products(scores, query.tile(queries), key.tile(keys));
    for_each_held([&](int i, int j) {
      const int64_t row = queries.row + held_row(i);
      const int64_t column = keys.row + held_column(j);
      const bool seen =
          row < query.rows && column <= last_key(row) && column >= first_key(queries.batch, row);
      const float scaled = scores[i][j] * scale;
      scores[i][j] = !seen ? -INFINITY : softcap > 0 ? tanhf(scaled / softcap) * softcap : scaled;
    });
  }

  // What dropout multiplies each probability by. A thread's four columns share one random block.
  __device__ __forceinline__ void draw_factors(Held& factors, const Place& queries,
                                               const Place& keys) const {
    for_each_held([&](int i, int j) { factors[i][j] = 1; });
    if (dropout == 0) return;
    const uint64_t head = mix(mix(draw.key, draw.first_sample + queries.batch), queries.head);
    const float kept = 1 / (1 - dropout);
    RandomWords words{};
    for_each_held([&](int i, int j) {
      if (j == 0) {
        words = random_block(mix(head, queries.row + held_row(i)),
                             keys.row / kTile * kSide + held_column(0));
      }
      factors[i][j] = to_unit_interval(words.word[j]) < dropout ? 0 : kept;
    });
  }
};

__global__ void __launch_bounds__(kThreads)
    attend(Problem p, Heads output, float* log_sum_exp, Fault bad_start) {
  const Place queries = p.query.place_of_block();
  Held sums = {};
  float largest[kHeld] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
  float totals[kHeld] = {};
  p.for_each_key_tile(queries, [&](const Place& keys) {
    Held weights = {};
    Held factors;
    p.score(weights, queries, keys);
    p.draw_factors(factors, queries, keys);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const float own =
          fmaxf(fmaxf(weights[i][0], weights[i][1]), fmaxf(weights[i][2], weights[i][3]));
      const float now = fmaxf(largest[i], across_row(own, Larger()));
      const float shift = now == -INFINITY ? 0 : now;
      const float shrink = expf(largest[i] - shift);
      largest[i] = now;
      totals[i] *= shrink;
#pragma unroll
      for (int j = 0; j < kHeld; ++j) {
        const float weight = expf(weights[i][j] - shift);
        totals[i] += weight;
        weights[i][j] = weight * factors[i][j];
        sums[i][j] *= shrink;
      }
    }
    add_weighted_rows(sums, weights, false, p.value.tile(keys), column_of_block());
  });
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const float total = across_row(totals[i], Plus());
#pragma unroll
    for (int j = 0; j < kHeld; ++j) sums[i][j] /= total;
    const int64_t row = queries.row + held_row(i);
    if (row >= p.query.rows || held_column(0) != 0 || blockIdx.y != 0) continue;
    log_sum_exp[p.query.row_number(queries) + held_row(i)] = largest[i] + logf(total);
    const int64_t first = p.first_key(queries.batch, row);
    if (first < 0 || first > p.last_key(row)) bad_start.raise(row, first, p.last_key(row));
  }
  output.tile(queries).store(sums, column_of_block());
}

// deltas[query] = output[query] · grad_output[query], with 16 threads to a query.
__global__ void dot_outputs(Heads output, Heads grad_output, float* deltas) {
  const Place queries = output.place_of_block();
  const RowTile a = output.tile(queries);
  const RowTile b = grad_output.tile(queries);
  for (int i = 0; i < kHeld; ++i) {
    const int row = held_row(i);
    float sum = 0;
    for (int64_t d = held_column(0); row < a.count && d < a.width; d += kSide) {
      sum =
          fmaf(a.values[a.first + row * a.stride + d], b.values[b.first + row * b.stride + d], sum);
    }
    sum = across_row(sum, Plus());
    if (row < a.count && held_column(0) == 0) deltas[output.row_number(queries) + row] = sum;
  }
}

struct Gradients {
  Problem p;
  Heads grad_output;
  const float* log_sum_exp;
  const float* deltas;

  // The probabilities after dropout, and the gradient of query · keyᵀ. Both must start as zeros.
  __device__ __forceinline__ void of_tile(Held& weights, Held& grads, const Place& queries,
                                          const Place& keys) const {
    Held factors;
    p.score(weights, queries, keys);
    add_dot_products(grads, grad_output.tile(queries), p.value.tile(keys));
    p.draw_factors(factors, queries, keys);
    for_each_held([&](int i, int j) {
      if (weights[i][j] == -INFINITY) {
        weights[i][j] = grads[i][j] = 0;
        return;
      }
      const int64_t row = p.query.row_number(queries) + held_row(i);
      const float probability = expf(weights[i][j] - log_sum_exp[row]);
      const float share_of_cap = p.softcap > 0 ? weights[i][j] / p.softcap : 0;
      weights[i][j] = probability * factors[i][j];
      grads[i][j] = probability * (grads[i][j] * factors[i][j] - deltas[row]) * p.scale;
      if (p.softcap > 0) grads[i][j] *= fmaf(-share_of_cap, share_of_cap, 1);
    });
  }
};

__global__ void __launch_bounds__(kThreads) query_grad(Gradients g, Heads grad_query) {
  const Place queries = g.p.query.place_of_block();
  Held sums = {};
  g.p.for_each_key_tile(queries, [&](const Place& keys) {
    Held weights = {};
    Held grads = {};
    g.of_tile(weights, grads, queries, keys);
    add_weighted_rows(sums, grads, false, g.p.key.tile(keys), column_of_block());
  });
  grad_query.tile(queries).store(sums, column_of_block());
}

__global__ void __launch_bounds__(kThreads)
    key_value_grad(Gradients g, Heads grad_key, Heads grad_value) {
  const Problem& p = g.p;
  const Place keys = p.key.place_of_block();
  const int64_t first_row = keys.row > p.reach ? keys.row - p.reach : 0;
  Held key_sums = {};
  Held value_sums = {};
  for (int64_t head = keys.head * p.group(); head < (keys.head + 1) * p.group(); ++head) {
    for (int64_t row = first_row; row < p.query.rows; row += kTile) {
      const Place queries{keys.batch, head, row};
      if (p.earliest_key(queries) >= keys.row + kTile) continue;
      Held weights = {};
      Held grads = {};
      g.of_tile(weights, grads, queries, keys);
      add_weighted_rows(value_sums, weights, true, g.grad_output.tile(queries), column_of_block());
      add_weighted_rows(key_sums, grads, true, p.query.tile(queries), column_of_block());
    }
  }
  grad_key.tile(keys).store(key_sums, column_of_block());
  grad_value.tile(keys).store(value_sums, column_of_block());
}

}  // namespace

void tiled_attention(const Attention& k, Stream& stream) {
  run(attend, grid_over(k.output), stream, k.problem, k.output, k.log_sum_exp.data<float>(),
      {stream, kBadDocumentStart});
}

void tiled_attention_grad(const AttentionGrad& k, Stream& stream) {
  const View deltas = workspace(k.log_sum_exp.shape, DType::float32);
  run(dot_outputs, {grid_over(k.output).blocks.x}, stream, k.output, k.grad_output,
      deltas.data<float>());
  const Gradients g{k.problem, k.grad_output, k.log_sum_exp.data<float>(), deltas.data<float>()};
  run(query_grad, grid_over(k.grad_query), stream, g, k.grad_query);
  run(key_value_grad, grid_over(k.grad_key), stream, g, k.grad_key, k.grad_value);
}

}  // namespace lockstep::cuda
