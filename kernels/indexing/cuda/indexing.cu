#include "kernels/copy/copy.hpp"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/workspace.hpp"
#include "kernels/indexing/indexing.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

/// The elements that indices choose. All are numbered as those of `index`: [outer, length, inner].
struct Chosen {
  Elements index;
  Elements lines;  // the indexed view, with each element standing for the start of its line
  int64_t size;
  int64_t stride;
  int axis;
  int64_t count;
  int64_t length;
  int64_t inner = 1;
  Fault fault;

  Chosen(View indexed, const View& indices, int axis, const char* op, Stream& stream)
      : index(indices),
        size(indexed.shape[axis]),
        stride(indexed.strides[axis]),
        axis(axis),
        count(indices.numel()),
        length(indices.shape[axis]),
        fault(stream,
              "{0}: the index {1} is out of range for axis {2}, whose size is {3}; indices count "
              "from 0",
              op) {
    for (int later = axis + 1; later < indices.dim(); ++later) inner *= indices.shape[later];
    indexed.shape = indices.shape;
    indexed.strides[axis] = 0;
    lines = indexed;
  }

  /// Calls visit(offset in the indexed view) for element i, if its index is in range.
  template <class Visit>
  __device__ void with(int64_t i, Visit visit) const {
    const auto choice = index.get<int64_t>(i);
    if (choice < 0 || choice >= size) return fault.raise(choice, axis, size);
    visit(lines.offset_of(i) + choice * stride);
  }
};

__global__ void gather_kernel(Chosen source, Elements output) {
  for (int64_t i = thread_in_grid(); i < source.count; i += threads_in_grid()) {
    source.with(
        i, [&](int64_t at) { output.set_bits_at(output.offset_of(i), source.lines.bits_at(at)); });
  }
}

void gather(const Gather& k, Stream& stream) {
  run(gather_kernel, grid_for(k.index.numel()), stream, {k.source, k.index, k.axis, k.op, stream},
      k.output);
}

enum class Write : uint8_t { replace, add_floats, add_integers };

struct Scattering {
  Chosen target;
  Elements source;
  Write write;

  __device__ void move(int64_t i) const {
    target.with(i, [&](int64_t at) {
      const Elements& to = target.lines;
      const int64_t from = source.offset_of(i);
      if (write == Write::add_floats)
        return to.set_at(at, to.at<float>(at) + source.at<float>(from));
      to.set_bits_at(at, source.bits_at(from) + (write == Write::replace ? 0 : to.bits_at(at)));
    });
  }
};

// Indices meet only along the axis, so a thread walks one line in order.
__global__ void scatter_lines_kernel(Scattering s) {
  const int64_t length = s.target.length;
  const int64_t inner = s.target.inner;
  for (int64_t line = thread_in_grid(); line < s.target.count / length; line += threads_in_grid()) {
    const int64_t start = line / inner * length * inner + line % inner;
    for (int64_t j = 0; j < length; ++j) s.move(start + j * inner);
  }
}

// `order` sorts each line's indices. The thread at the first of several equal ones takes them all.
__global__ void scatter_sorted_kernel(Scattering s, Elements order) {
  const int64_t length = s.target.length;
  const int64_t inner = s.target.inner;
  for (int64_t i = thread_in_grid(); i < s.target.count; i += threads_in_grid()) {
    int64_t j = i / inner % length;
    const int64_t start = i - j * inner;
    const auto element = [&](int64_t rank) {
      return start + order.get<int64_t>(start + rank * inner) * inner;
    };
    const auto choice = [&](int64_t rank) { return s.target.index.get<int64_t>(element(rank)); };
    const int64_t mine = choice(j);
    if (j > 0 && choice(j - 1) == mine) continue;
    do {
      s.move(element(j));
    } while (++j < length && choice(j) == mine);
  }
}

/// The argsort of `index` along the axis. Lines that are broadcast are sorted once.
View sorted_order(View index, int axis) {
  const Shape shape = index.shape;
  Shape strides = shape;
  int64_t count = shape[axis];
  strides[axis] = 1;
  for (int other = index.dim() - 1; other >= 0; --other) {
    if (other == axis) continue;
    if (index.strides[other] == 0) index.shape[other] = 1;
    strides[other] = index.shape[other] == 1 ? 0 : count;
    count *= index.shape[other];
  }
  const View lines = workspace({count / shape[axis], shape[axis]}, DType::int64);
  View order = workspace(lines.shape, DType::int64);
  launch(Device::cuda,
         Copy{index, {lines.address, index.shape, strides, lines.dtype, lines.device, lines.hold}});
  launch(Device::cuda, ArgSort{lines, order, false});
  order.shape = shape;
  order.strides = strides;
  return order;
}

void scatter(const Scatter& k, Stream& stream) {
  constexpr int64_t kShortLine = 64;
  constexpr int64_t kEnoughLines = 1 << 14;
  const Write add = is_floating(k.target.dtype) ? Write::add_floats : Write::add_integers;
  const Scattering s{
      {k.target, k.index, k.axis, k.op, stream}, k.source, k.add ? add : Write::replace};
  const int64_t lines = s.target.count / s.target.length;
  if (s.target.length <= kShortLine || lines >= kEnoughLines) {
    return run(scatter_lines_kernel, grid_for(lines), stream, s);
  }
  const View order = sorted_order(k.index, k.axis);
  run(scatter_sorted_kernel, grid_for(s.target.count), stream, s, order);
}

const Register<Gather> registered_gather(Device::cuda, gather);
const Register<Scatter> registered_scatter(Device::cuda, scatter);

}  // namespace
}  // namespace lockstep::cuda
