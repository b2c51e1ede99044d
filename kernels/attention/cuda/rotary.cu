#include "kernels/attention/rotary.hpp"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/rows.cuh"

namespace lockstep::cuda {
namespace {

using namespace kernels;

constexpr int64_t kHeadsTogether = 8;  // they share one thread's angles

struct Heads {
  Floats values;
  int64_t batch_stride;
  int64_t head_stride;
  int64_t time_stride;

  Heads(const View& view)
      : values(view),
        batch_stride(view.strides[0]),
        head_stride(view.strides[1]),
        time_stride(view.strides[2]) {}

  __device__ int64_t offset(int64_t b, int64_t head, int64_t t) const {
    return b * batch_stride + head * head_stride + t * time_stride;
  }
};

struct Sizes {
  int64_t heads;
  int64_t time;
  int64_t half;
  int64_t packs;   // in half a head
  int64_t groups;  // of heads
  int64_t items;   // [batch, time, groups, packs]
};

__global__ void rotate_kernel(Heads input, Heads output, Floats frequencies, Elements positions,
                              bool backwards, float factor, Sizes n) {
  for (int64_t item = thread_in_grid(); item < n.items; item += threads_in_grid()) {
    const int64_t i = item % n.packs * kPack;
    const int64_t first_head = item / n.packs % n.groups * kHeadsTogether;
    const int64_t token = item / n.packs / n.groups;
    const int64_t b = token / n.time;
    const int64_t t = token % n.time;
    const int64_t left = n.half - i;
    const float position = positions ? positions.get<float>(token) : static_cast<float>(t);
    Pack cosines = frequencies.load(i, left);
    Pack sines{};
#pragma unroll 1
    for (int j = 0; j < kPack; ++j) {
      float sine = 0;
      float cosine = 0;
      sincosf(cosines[0] * position, &sine, &cosine);
      cosines.shift(cosine * factor);
      sines.shift((backwards ? -sine : sine) * factor);
    }
    for (int64_t head = first_head; head < smaller(first_head + kHeadsTogether, n.heads); ++head) {
      const int64_t from = input.offset(b, head, t) + i;
      const Fetched fetched = input.values.fetch(from, left);
      Pack second = input.values.load(from + n.half, left);
      Pack first = input.values.unpack(fetched);
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        const float a = first[j];
        first[j] = fmaf(-second[j], sines[j], a * cosines[j]);
        second[j] = fmaf(a, sines[j], second[j] * cosines[j]);
      }
      const int64_t to = output.offset(b, head, t) + i;
      output.values.store(to, left, first);
      output.values.store(to + n.half, left, second);
    }
  }
}

void rotate(const Rotate& k, Stream& stream) {
  const Shape& shape = k.input.shape;
  const int64_t half = shape[3] / 2;
  const int64_t packs = divide_up(half, kPack);
  const int64_t groups = divide_up(shape[1], kHeadsTogether);
  const Sizes sizes{shape[1], shape[2], half, packs, groups, shape[0] * shape[2] * groups * packs};
  View positions = k.positions;
  if (positions) positions.shape = {shape[0], shape[2]};
  run(rotate_kernel, grid_for(sizes.items), stream, k.input, k.output, k.frequencies, positions,
      k.backwards, k.factor, sizes);
}

const Register<Rotate> registered(Device::cuda, rotate);

}  // namespace
}  // namespace lockstep::cuda
