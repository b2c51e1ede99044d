#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/factories/generate.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

__global__ void sequence_kernel(Elements out, int64_t count, bool floating, double real_start,
                                double real_step, uint64_t whole_start, uint64_t whole_step) {
  for (int64_t i = thread_in_grid(); i < count; i += threads_in_grid()) {
    if (floating) {
      out.set(i, static_cast<float>(real_start + static_cast<double>(i) * real_step));
    } else {
      out.set(i, static_cast<int64_t>(whole_start + i * whole_step));
    }
  }
}

void sequence(const Sequence& k, Stream& stream) {
  const int64_t count = k.out.numel();
  run(sequence_kernel, grid_for(count), stream, k.out, count, is_floating(k.out.dtype),
      k.real_start, k.real_step, k.whole_start, k.whole_step);
}

// A run of 64 columns takes its words from 16 blocks. Two threads share it, each with a pack of
// blocks, which yields four packs of columns and wastes no word.
constexpr int kRun = 64;
constexpr int kBlocksInRun = 16;

/// The rows of a random tensor.
struct Rows {
  RandomDraw draw;
  int leading_axes;
  int64_t rows_inside[Shape::kMaxDims] = {};  // one step along each leading axis
  int64_t length;
  int64_t first_column;
  int64_t runs;   // in a row
  int64_t items;  // of work, two for each run

  Rows(const Shape& shape, RandomDraw draw)
      : draw(draw),
        leading_axes(std::max(shape.size() - 1, 0)),
        length(shape.empty() ? 1 : shape[-1]),
        first_column(leading_axes > 0 ? 0 : draw.first_sample),
        runs(length == 0 ? 0 : divide_up(first_column % kRun + length, kRun)) {
    int64_t rows = 1;
    for (int axis = leading_axes - 1; axis >= 0; rows *= shape[axis--]) rows_inside[axis] = rows;
    items = 2 * rows * runs;
  }

  __device__ uint64_t key_of(int64_t row) const {
    uint64_t key = draw.key;
#pragma unroll 1
    for (int axis = 0; axis < leading_axes; ++axis) {
      const int64_t coordinate = row / rows_inside[axis];
      key = mix(key, coordinate + (axis == 0 ? draw.first_sample : 0));
      row -= coordinate * rows_inside[axis];
    }
    return key;
  }
};

using Words = PackOf<uint32_t>;

class Blocks {
 public:
  __device__ Blocks(uint64_t key, uint64_t first) {
#pragma unroll
    for (int j = 0; j < kPack; ++j) blocks_[j] = random_block(key, first + j);
  }

  /// The next word of each block.
  __device__ Words take() {
    Words words;
#pragma unroll
    for (int j = 0; j < kPack; ++j) {
      const RandomWords block = blocks_[j];
      words[j] = block.word[0];
      blocks_[j] = {{block.word[1], block.word[2], block.word[3], 0}};
    }
    return words;
  }

 private:
  RandomWords blocks_[kPack];
};

// Calls draw(index, count, words of the row's key, words of its complement). Where a Draw does not
// read the latter, the compiler leaves them out.
template <class Draw>
__global__ void __launch_bounds__(kThreads)
    draw_kernel(const __grid_constant__ Rows rows, Draw draw) {
  for (int64_t item = thread_in_grid(); item < rows.items; item += threads_in_grid()) {
    const int64_t row = item / 2 / rows.runs;
    const int64_t run = rows.first_column / kRun + (item / 2 - row * rows.runs);
    const int64_t in_run = item % 2 * kPack;
    const uint64_t key = rows.key_of(row);
    Blocks own(key, run * kBlocksInRun + in_run);
    Blocks complement(~key, run * kBlocksInRun + in_run);
#pragma unroll 1
    for (int64_t step = in_run; step < kRun; step += kBlocksInRun) {
      Words u = own.take();
      Words v = complement.take();
      int64_t first = run * kRun + step - rows.first_column;
      const int64_t end = smaller(first + kPack, rows.length);
      if (end <= 0 || end <= first) continue;
#pragma unroll 1
      for (; first < 0; ++first) {
        u.shift();
        v.shift();
      }
      draw(row * rows.length + first, end - first, u, v);
    }
  }
}

template <class Draw>
void draw_all(const View& out, RandomDraw key, const Draw& draw, Stream& stream) {
  const Rows rows(out.shape, key);
  run(draw_kernel<Draw>, grid_for(rows.items), stream, rows, draw);
}

struct Uniform {
  Elements out;
  float steps;

  __device__ void operator()(int64_t index, int64_t count, const Words& u, const Words&) const {
    Pack values;
#pragma unroll
    for (int j = 0; j < kPack; ++j)
      values[j] = floorf(to_unit_interval(u[j]) * steps) * (1 / steps);
    out.store(index, count, values);
  }
};

struct Normal {
  Elements out;

  __device__ void operator()(int64_t index, int64_t count, Words u, Words v) const {
    Pack values{};
#pragma unroll 1
    for (int j = 0; j < kPack; ++j) {
      const float radius = sqrtf(-2 * logf(1 - to_unit_interval(u.shift())));
      values.shift(radius * cosf(to_unit_interval(v.shift()) * 6.28318531F));
    }
    out.store(index, count, values);
  }
};

struct Integers {
  Elements out;
  uint64_t low;
  uint64_t choices;

  __device__ void operator()(int64_t index, int64_t count, const Words& u, const Words& v) const {
    PackOf<int64_t> values;
#pragma unroll
    for (int j = 0; j < kPack; ++j) {
      const __uint128_t word = uint64_t{u[j]} << 32 | v[j];
      values[j] = static_cast<int64_t>(low + static_cast<uint64_t>(word * choices >> 64));
    }
    out.store(index, count, values);
  }
};

struct Drop {
  Elements in;
  Elements out;
  float probability;
  float scale;

  __device__ void operator()(int64_t index, int64_t count, const Words& u, const Words&) const {
    Pack values = in.load<float>(index, count);
#pragma unroll
    for (int j = 0; j < kPack; ++j) {
      values[j] = to_unit_interval(u[j]) < probability ? 0 : values[j] * scale;
    }
    out.store(index, count, values);
  }
};

void random_floats(const RandomFloats& k, Stream& stream) {
  if (k.distribution == RandomFloats::Distribution::normal) {
    return draw_all(k.out, k.draw, Normal{k.out}, stream);
  }
  const DType dtype = k.out.dtype;
  const int bits = dtype == DType::bfloat16 ? 8 : dtype == DType::float16 ? 11 : 24;
  draw_all(k.out, k.draw, Uniform{k.out, static_cast<float>(1 << bits)}, stream);
}

void random_integers(const RandomIntegers& k, Stream& stream) {
  draw_all(k.out, k.draw, Integers{k.out, static_cast<uint64_t>(k.low), k.count}, stream);
}

void drop_elements(const DropElements& k, Stream& stream) {
  draw_all(k.out, k.draw, Drop{k.in, k.out, k.probability, k.scale}, stream);
}

const Register<Sequence> registered_sequence(Device::cuda, sequence);
const Register<RandomFloats> registered_random_floats(Device::cuda, random_floats);
const Register<RandomIntegers> registered_random_integers(Device::cuda, random_integers);
const Register<DropElements> registered_drop_elements(Device::cuda, drop_elements);

}  // namespace
}  // namespace lockstep::cuda
