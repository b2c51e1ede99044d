#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/workspace.hpp"
#include "kernels/indexing/embedding.hpp"
#include "kernels/indexing/indexing.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

struct Ids {
  const int64_t* values;
  int64_t count;
  int64_t rows;
  Fault fault;

  Ids(const View& ids, const View& table, Stream& stream)
      : values(ids.data<int64_t>()),
        count(ids.numel()),
        rows(table.shape[0]),
        fault(stream,
              "embedding: id {1} (element {2} of the ids) is outside the table, whose ids run from "
              "0 to {3}; check that the tokenizer matches the model, or enlarge the table") {}

  __device__ bool check(int64_t i) const {
    if (values[i] >= 0 && values[i] < rows) return true;
    if (threadIdx.x == 0) fault.raise(values[i], i, rows - 1);
    return false;
  }
};

__global__ void __launch_bounds__(kMostThreads)
    embed_kernel(Ids ids, Floats table, Floats output, int64_t width) {
  for_each_row(ids.count, [&](int64_t i) {
    // Zeros stand in for a missing row until the host sees the fault.
    const bool exists = ids.check(i);
    for_each_pack_in_row(width, [&](int64_t column, int64_t left) {
      output.store(i * width + column, left,
                   exists ? table.load(ids.values[i] * width + column, left) : Pack{});
    });
  });
}

void embed(const Embed& k, Stream& stream) {
  const int64_t width = k.table.shape[1];
  run(embed_kernel, grid_for_rows(k.ids.numel(), width), stream, {k.ids, k.table, stream}, k.table,
      k.output, width);
}

constexpr int64_t kStrip = kWarp * kPack;

// `order` sorts the ids. For each strip of columns, the warp at the first of several equal ids adds
// all their rows, in order. A frequent token makes a long chain, so its loads are made in groups,
// and its places are looked up a round ahead.
template <class F>
__global__ void __launch_bounds__(kThreads)
    embed_grad_kernel(Ids ids, const int64_t* order, F values, Floats table, int64_t width,
                      int64_t ids_per_row) {
  constexpr int kRowsInFlight = std::is_same_v<F, Floats> ? 8 : 16;
  const int64_t strips = divide_up(width, kStrip);
  for_each_row(ids.count * strips, [&](int64_t item) {
    int64_t rank = item / strips;
    const int64_t column = (item - rank * strips) * kStrip + lane() * kPack;
    const int64_t id = ids.values[order[rank]];
    if ((rank > 0 && ids.values[order[rank - 1]] == id) || !ids.check(order[rank])) return;
    const auto place = [&](int64_t first) {
      return first + lane() < ids.count ? order[first + lane()] : -1;
    };
    const auto id_at = [&](int64_t i) { return i >= 0 ? ids.values[i] : -1; };
    Pack sums = table.load(id * width + column, width - column);
    int64_t next = place(rank);
    int64_t after_next = place(rank + kWarp);
    int64_t next_id = id_at(next);
    for (int found = kWarp; found == kWarp; rank += kWarp) {
      const int64_t mine = ids_per_row == 1 ? next : next / ids_per_row;
      found = __popc(__ballot_sync(kAllLanes, next_id == id));
      next = after_next;
      next_id = id_at(next);
      after_next = place(rank + 2 * kWarp);
      for (int first = 0; first < found; first += kRowsInFlight) {
        Fetched rows[kRowsInFlight];
#pragma unroll
        for (int r = 0; r < kRowsInFlight; ++r) {
          const int64_t row = __shfl_sync(kAllLanes, mine, first + r);
          rows[r] = values.fetch(row * width + column, first + r < found ? width - column : 0);
        }
#pragma unroll
        for (int r = 0; r < kRowsInFlight; ++r) {
          if (first + r >= found) continue;
          const Pack terms = values.unpack(rows[r]);
#pragma unroll
          for (int j = 0; j < kPack; ++j) sums[j] += terms[j];
        }
      }
    }
    table.store(id * width + column, width - column, sums);
  });
}

void embed_grad(const EmbedGrad& k, Stream& stream) {
  const int64_t count = k.ids.numel();
  const int64_t width = k.table.shape[1];
  if (count == 0 || width == 0) return;
  const View order = workspace({1, count}, DType::int64);
  View row = k.ids;
  row.shape = order.shape;
  row.strides = order.strides;
  launch(Device::cuda, ArgSort{row, order, false});
  with_floats_for({k.values}, [&]<class F> {
    run(embed_grad_kernel<F>, grid_for_rows(count * divide_up(width, kStrip), kStrip), stream,
        {k.ids, k.table, stream}, order.data<int64_t>(), k.values, k.table, width, k.ids_per_row);
  });
}

const Register<Embed> registered_embed(Device::cuda, embed);
const Register<EmbedGrad> registered_embed_grad(Device::cuda, embed_grad);

}  // namespace
}  // namespace lockstep::cuda
