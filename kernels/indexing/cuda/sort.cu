// A stable merge sort in which each entry finds its own place, by a search of the neighbouring run.
#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/workspace.hpp"
#include "kernels/indexing/indexing.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

constexpr int64_t kLongestTile = 1024;
constexpr int64_t kEntriesAtOnce = 1 << 19;  // bounds the workspace, unless one row is longer

struct alignas(16) Entry {
  int64_t key;  // ascends in the wanted order
  int64_t column;
};

struct Keys {
  const void* values;
  bool floating;
  bool descending;

  __device__ int64_t operator[](int64_t i) const {
    const int64_t key = floating ? of_float(static_cast<const float*>(values)[i])
                                 : static_cast<const int64_t*>(values)[i];
    return descending ? ~key : key;
  }
  __device__ static int64_t of_float(float value) {
    if (value != value) return INT64_MAX;
    const int64_t magnitude = __float_as_uint(fabsf(value));
    return value < 0 ? -magnitude : magnitude;
  }
};

/// Where entry i of `count` belongs once its sorted run of `run`, a power of 2, is merged.
__device__ int64_t merged_place(const Entry* entries, int64_t count, int64_t run, int64_t i) {
  const int64_t key = entries[i].key;
  const bool is_later = (i & run) != 0;
  const int64_t other = (i & -run) ^ run;
  int64_t low = other;
  for (int64_t high = smaller(other + run, count); low < high;) {
    const int64_t middle = (low + high) / 2;
    if (entries[middle].key < key || (is_later && entries[middle].key == key)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return (i & ~run) + low - other;
}

/// Receives a pass's results: as entries or, from the last pass, as the first `count` columns.
struct Sink {
  Entry* entries;
  int64_t* indices;
  int64_t columns;
  int64_t count;

  __device__ void put(int64_t row, int64_t place, const Entry& entry) const {
    if (entries != nullptr) {
      entries[row * columns + place] = entry;
    } else if (place < count) {
      indices[row * count + place] = entry.column;
    }
  }
};

// A block sorts one tile, with a thread for each entry.
__global__ void __launch_bounds__(kLongestTile) sort_tiles_kernel(Keys keys, Sink sink) {
  Entry* tile = dynamic_shared<Entry>();
  const int64_t tiles = divide_up(sink.columns, blockDim.x);
  const int64_t row = blockIdx.x / tiles;
  const int64_t first = blockIdx.x % tiles * blockDim.x;
  const int64_t count = smaller(blockDim.x, sink.columns - first);
  const bool active = threadIdx.x < count;
  int64_t place = threadIdx.x;
  const Entry entry{active ? keys[row * sink.columns + first + place] : 0, first + place};
  for (int64_t run = 1; run < count; run *= 2) {
    if (active) tile[place] = entry;
    __syncthreads();
    if (active) place = merged_place(tile, count, run, place);
    __syncthreads();
  }
  if (active) sink.put(row, first + place, entry);
}

__global__ void merge_kernel(const Entry* entries, int64_t rows, int64_t run, Sink sink) {
  for (int64_t i = thread_in_grid(); i < rows * sink.columns; i += threads_in_grid()) {
    const int64_t row = i / sink.columns;
    const int64_t start = row * sink.columns;
    sink.put(row, merged_place(entries + start, sink.columns, run, i - start), entries[i]);
  }
}

void argsort(const ArgSort& k, Stream& stream) {
  const int64_t all_rows = k.values.shape[0];
  const int64_t columns = k.values.shape[1];
  const int64_t count = k.indices.shape[1];
  const int64_t tile = std::min(divide_up(columns, kWarp) * kWarp, kLongestTile);
  const bool merges = columns > tile;
  const int64_t batch = std::min(all_rows, divide_up(kEntriesAtOnce, merges ? columns : 1));
  const View memory = merges ? workspace({2, batch * columns, 2}, DType::int64) : View();
  for (int64_t first = 0; first < all_rows; first += batch) {
    const int64_t rows = std::min(batch, all_rows - first);
    const Keys keys{k.values.data<char>() + first * columns * element_size(k.values.dtype),
                    is_floating(k.values.dtype), k.descending};
    Sink sink{memory.data<Entry>(), k.indices.data<int64_t>() + first * count, columns, count};
    const Grid tiles{static_cast<unsigned>(rows * divide_up(columns, tile)),
                     static_cast<unsigned>(tile), tile * sizeof(Entry)};
    run(sort_tiles_kernel, tiles, stream, keys, sink);
    Entry* spare = merges ? sink.entries + batch * columns : nullptr;
    for (int64_t length = tile; length < columns; length *= 2) {
      std::swap(sink.entries, spare);
      if (2 * length >= columns) sink.entries = nullptr;
      run(merge_kernel, grid_for(rows * columns), stream, spare, rows, length, sink);
    }
  }
}

const Register<ArgSort> registered(Device::cuda, argsort);

}  // namespace
}  // namespace lockstep::cuda
