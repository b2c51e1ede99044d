// Gradients are gathered: an input's thread visits the windows that hold it, in row-major order.
#include "kernels/convolution/pooling.hpp"
#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/warp.cuh"

namespace lockstep::cuda {
namespace {

using namespace kernels;

struct Axis {
  PoolAxis windows;
  int64_t inputs;
  int64_t outputs;

  __device__ PoolSpan span(int64_t output) const {
    return pool_span(windows, output, inputs, outputs);
  }

  /// The outputs whose windows hold an input.
  __device__ PoolSpan holding(int64_t input) const {
    if (windows.size == 0) return pool_span(windows, input, outputs, inputs);
    const int64_t padded = input + windows.padding;
    const int64_t end = padded / windows.stride + 1;
    return {padded < windows.size ? 0 : (padded - windows.size) / windows.stride + 1,
            end < outputs ? end : outputs, 0};
  }
};

struct Window {
  PoolSpan rows;
  PoolSpan columns;
  int64_t plane_start;
};

struct Planes {
  Axis rows;
  Axis columns;
  bool count_padding;
  int64_t inputs;
  int64_t outputs;

  Planes(const PoolWindow& window, const View& input, const View& output)
      : rows{window.rows, input.shape[1], output.shape[1]},
        columns{window.columns, input.shape[2], output.shape[2]},
        count_padding(window.count_padding),
        inputs(input.numel()),
        outputs(output.numel()) {}

  __device__ Window window(int64_t output) const {
    const int64_t row = output / columns.outputs;
    return {rows.span(row % rows.outputs), columns.span(output % columns.outputs),
            row / rows.outputs * rows.inputs * columns.inputs};
  }

  __device__ float divisor(const PoolSpan& down, const PoolSpan& across) const {
    return static_cast<float>(count_padding
                                  ? down.padded * across.padded
                                  : (down.end - down.begin) * (across.end - across.begin));
  }
};

__global__ void max_pool_kernel(Planes planes, Floats input, Floats output, int32_t* positions) {
  const int64_t width = planes.columns.inputs;
  for (int64_t i = thread_in_grid(); i < planes.outputs; i += threads_in_grid()) {
    const Window window = planes.window(i);
    float best = -INFINITY;
    int64_t place = window.rows.begin * width + window.columns.begin;
    for (int64_t row = window.rows.begin; row < window.rows.end; ++row) {
      for (int64_t column = window.columns.begin; column < window.columns.end; ++column) {
        const float value = input[window.plane_start + row * width + column];
        if (value > best || value != value) {
          best = value;
          place = row * width + column;
        }
      }
    }
    output.set(i, best);
    positions[i] = static_cast<int32_t>(place);
  }
}

void max_pool(const MaxPool& k, Stream& stream) {
  run(max_pool_kernel, grid_for(k.output.numel()), stream, {k.window, k.input, k.output}, k.input,
      k.output, k.positions.data<int32_t>());
}

// `team` threads share a window: one, or a warp.
__global__ void avg_pool_kernel(Planes planes, Floats input, Floats output, int team) {
  const int member = lane() % team;
  for (int64_t i = thread_in_grid() / team; i < planes.outputs; i += threads_in_grid() / team) {
    const Window window = planes.window(i);
    const int64_t width = window.columns.end - window.columns.begin;
    const int64_t corner =
        window.plane_start + window.rows.begin * planes.columns.inputs + window.columns.begin;
    float sum = 0;
    for (int64_t j = member; j < width * (window.rows.end - window.rows.begin); j += team) {
      sum += input[corner + j / width * planes.columns.inputs + j % width];
    }
    if (team > 1) sum = warp_reduce(sum, Plus());
    if (member == 0) output.set(i, sum / planes.divisor(window.rows, window.columns));
  }
}

void avg_pool(const AvgPool& k, Stream& stream) {
  const Planes planes(k.window, k.input, k.output);
  const int team = planes.inputs >= planes.outputs * kWarp ? kWarp : 1;
  run(avg_pool_kernel, grid_for(planes.outputs * team), stream, planes, k.input, k.output, team);
}

// Without `positions`, the gradient of the average.
__global__ void pool_grad_kernel(Planes planes, Floats grad_output, const int32_t* positions,
                                 Floats grad_input) {
  const int64_t area = planes.rows.inputs * planes.columns.inputs;
  for (int64_t i = thread_in_grid(); i < planes.inputs; i += threads_in_grid()) {
    const int64_t place = i % area;
    const PoolSpan rows = planes.rows.holding(place / planes.columns.inputs);
    const PoolSpan columns = planes.columns.holding(place % planes.columns.inputs);
    float sum = 0;
    for (int64_t p = rows.begin; p < rows.end; ++p) {
      for (int64_t q = columns.begin; q < columns.end; ++q) {
        const int64_t output = (i / area * planes.rows.outputs + p) * planes.columns.outputs + q;
        if (positions == nullptr) {
          sum += grad_output[output] / planes.divisor(planes.rows.span(p), planes.columns.span(q));
        } else if (positions[output] == place) {
          sum += grad_output[output];
        }
      }
    }
    grad_input.set(i, sum);
  }
}

void max_pool_grad(const MaxPoolGrad& k, Stream& stream) {
  run(pool_grad_kernel, grid_for(k.grad_input.numel()), stream,
      {k.window, k.grad_input, k.grad_output}, k.grad_output, k.positions.data<int32_t>(),
      k.grad_input);
}

void avg_pool_grad(const AvgPoolGrad& k, Stream& stream) {
  run(pool_grad_kernel, grid_for(k.grad_input.numel()), stream,
      {k.window, k.grad_input, k.grad_output}, k.grad_output, nullptr, k.grad_input);
}

const Register<MaxPool> registered_max_pool(Device::cuda, max_pool);
const Register<MaxPoolGrad> registered_max_pool_grad(Device::cuda, max_pool_grad);
const Register<AvgPool> registered_avg_pool(Device::cuda, avg_pool);
const Register<AvgPoolGrad> registered_avg_pool_grad(Device::cuda, avg_pool_grad);

}  // namespace
}  // namespace lockstep::cuda
