#include <cmath>

#include "kernels/copy/copy.hpp"
#include "kernels/cuda/elements.cuh"

namespace lockstep::cuda {
namespace {

using namespace kernels;

template <class T>
__global__ void copy_kernel(Elements from, Elements to, int64_t count) {
  for_each_pack(count, [&](int64_t i, int64_t left) { to.store(i, left, from.load<T>(i, left)); });
}

/// The last two axes of a copy whose source is dense along rows, and destination along columns.
struct Matrices {
  int64_t rows;
  int64_t columns;
  int64_t from_column_stride;
  int64_t to_row_stride;
};

constexpr int kTile = kWarp;

// Tiles turn in shared memory, so that both sides are met in the order of their addresses.
__global__ void transpose_kernel(Elements from, Elements to, Matrices m, int64_t tiles) {
  __shared__ float tile[kTile][kTile + 1];
  const int64_t across = divide_up(m.columns, kTile);
  const int64_t down = divide_up(m.rows, kTile);
  for (int64_t i = blockIdx.x; i < tiles; i += gridDim.x) {
    const int64_t column = i % across * kTile;
    const int64_t row = i / across % down * kTile;
    const int64_t corner = (i / across / down * m.rows + row) * m.columns + column;
    const int64_t source = from.offset_of(corner) + lane();
    const int64_t destination = to.offset_of(corner) + lane();
    for (unsigned j = threadIdx.y; j < kTile; j += blockDim.y) {
      if (row + lane() >= m.rows || column + j >= m.columns) break;
      tile[j][lane()] = from.at<float>(source + j * m.from_column_stride);
    }
    __syncthreads();
    for (unsigned j = threadIdx.y; j < kTile; j += blockDim.y) {
      if (row + j >= m.rows || column + lane() >= m.columns) break;
      to.set_at(destination + j * m.to_row_stride, tile[lane()][j]);
    }
    __syncthreads();
  }
}

/// The axes longer than 1, in the order of the view's memory, outermost first.
Shape memory_order(const View& view) {
  Shape order;
  for (int axis = 0; axis < view.dim(); ++axis) {
    if (view.shape[axis] == 1) continue;
    int place = order.size();
    while (place > 0 && std::abs(view.strides[order[place - 1]]) < std::abs(view.strides[axis])) {
      --place;
    }
    order.insert(place, axis);
  }
  return order;
}

bool try_transpose(const Copy& k, Shape order, Stream& stream) {
  const auto is_dense_along = [](const View& view, int64_t axis) {
    return view.strides[axis] == 1 && view.shape[axis] >= kTile / 2;
  };
  if (order.size() < 2 || !is_dense_along(k.to, order[-1])) return false;
  int64_t* dense = std::find_if(order.begin(), order.end() - 1,
                                [&](int64_t axis) { return is_dense_along(k.from, axis); });
  if (dense == order.end() - 1) return false;
  std::swap(*dense, order[-2]);
  const Matrices m{k.to.shape[order[-2]], k.to.shape[order[-1]], k.from.strides[order[-1]],
                   k.to.strides[order[-2]]};
  const int64_t tiles =
      k.to.numel() / (m.rows * m.columns) * divide_up(m.rows, kTile) * divide_up(m.columns, kTile);
  run(transpose_kernel, {grid_for(tiles, 1).blocks, {kTile, kThreads / kTile}}, stream,
      {k.from, order}, {k.to, order}, m, tiles);
  return true;
}

void copy(const Copy& k, Stream& stream) {
  const int64_t count = k.to.numel();
  if (count == 0) return;
  const Shape order = memory_order(k.to);
  const Elements from(k.from, order);
  const Elements to(k.to, order);
  if (k.from.dtype == k.to.dtype && from.is_dense() && to.is_dense()) {
    if (k.from.address == k.to.address) return;
    return stream.copy(k.to.address, k.from.address, count * element_size(k.to.dtype));
  }
  const bool floating = is_floating(k.from.dtype) || is_floating(k.to.dtype);
  if (floating && try_transpose(k, order, stream)) return;
  run(floating ? copy_kernel<float> : copy_kernel<int64_t>, grid_for_packs(count), stream, from, to,
      count);
}

template <class T>
__global__ void fill_kernel(Elements to, T value, int64_t count) {
  for_each_pack(count, [&](int64_t i, int64_t left) { to.store(i, left, PackOf<T>::all(value)); });
}

void fill(const Fill& k, Stream& stream) {
  const int64_t count = k.to.numel();
  const Elements to(k.to, memory_order(k.to));
  if (!is_floating(k.to.dtype) && k.to.dtype != DType::boolean && std::abs(k.value) < 0x1p63) {
    run(fill_kernel<int64_t>, grid_for_packs(count), stream, to, static_cast<int64_t>(k.value),
        count);
  } else {
    run(fill_kernel<float>, grid_for_packs(count), stream, to, static_cast<float>(k.value), count);
  }
}

const Register<Copy> registered_copy(Device::cuda, copy);
const Register<Fill> registered_fill(Device::cuda, fill);

}  // namespace
}  // namespace lockstep::cuda
