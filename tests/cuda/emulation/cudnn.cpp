// A double of cuDNN's convolutions. The first algorithm that it offers is not deterministic.
#include "tests/cuda/emulation/cudnn.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "tests/cuda/emulation/numbers.hpp"

using namespace lockstep;
using namespace lockstep::emulation;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
struct cudnnTensorStruct {
  Shape shape;
};
struct cudnnFilterStruct {
  Shape shape;
};
struct cudnnConvolutionStruct {
  std::array<int, 2> padding, stride, dilation;
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

namespace {

constexpr size_t kEngineWorkspace = 300;
constexpr int kErratic = 3;  // as CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3 is

template <class T>
cudnnStatus_t make(T** object) {
  *object = new T;
  return CUDNN_STATUS_SUCCESS;
}

template <class T>
cudnnStatus_t destroy(T* object) {
  delete object;
  return CUDNN_STATUS_SUCCESS;
}

template <class T, class Value>
cudnnStatus_t assign(T& field, const Value& value) {
  field = value;
  return CUDNN_STATUS_SUCCESS;
}

template <class Ranked>
cudnnStatus_t offer(int* count, Ranked* ranked) {
  using Algorithm = decltype(ranked->algo);
  ranked[0] = {.algo = static_cast<Algorithm>(kErratic), .determinism = CUDNN_NON_DETERMINISTIC};
  ranked[1] = {.algo = static_cast<Algorithm>(1), .determinism = CUDNN_DETERMINISTIC};
  return assign(*count, libraries_refuse() ? 1 : 2);
}

// Calls visit(input index, weight index, output index) for each product of the convolution.
template <class Visit>
void for_each_term(const Shape& x, const Shape& w, const Shape& y, const cudnnConvolutionStruct& g,
                   Visit visit) {
  const int64_t taps = w.numel() / w[0];
  for (int64_t out = 0; out < y.numel(); ++out) {
    const int64_t filter = out / (y[2] * y[3]) % y[1];
    const int64_t first_plane = out / (y.numel() / y[0]) * x[1] + filter / (w[0] / g.groups) * w[1];
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t row =
          out / y[3] % y[2] * g.stride[0] - g.padding[0] + tap / w[3] % w[2] * g.dilation[0];
      const int64_t column = out % y[3] * g.stride[1] - g.padding[1] + tap % w[3] * g.dilation[1];
      if (row < 0 || row >= x[2] || column < 0 || column >= x[3]) continue;
      visit(std::array{((first_plane + tap / (w[2] * w[3])) * x[2] + row) * x[3] + column,
                       filter * taps + tap, out});
    }
  }
}

// `shapes` and `addresses` are those of the input, the weight and the output; one is the result.
cudnnStatus_t convolve(cudnnHandle_t handle, std::array<Shape, 3> shapes,
                       std::array<const void*, 3> addresses, int result, cudnnConvolutionStruct g,
                       int algorithm, void* workspace, size_t bytes, const void* alpha,
                       const void* beta) {
  const auto& [x, w, y] = shapes;
  require(algorithm != kErratic, "a convolution algorithm is not deterministic");
  require(*static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0,
          "a convolution is scaled");
  require(x[0] == y[0] && x[1] == w[1] * g.groups && y[1] == w[0], "the channels do not agree");
  for (const int i : {0, 1}) {
    const int64_t span = (w[2 + i] - 1) * g.dilation[i] + 1;
    require(y[2 + i] == (x[2 + i] + 2 * g.padding[i] - span) / g.stride[i] + 1, "a size is wrong");
  }
  for (int i = 0; i < 3; ++i) {
    Numbers{addresses[i], DType::float32}.require_on_device(shapes[i].numel(), 16, "an image");
  }
  require(bytes >= kEngineWorkspace, "the workspace is smaller than the algorithm's");
  scribble(workspace, bytes, handle->stream);
  queue(handle->stream, [=] {
    const auto read = [&](int operand, int64_t i) -> double {
      const uint32_t tf32 = g.math == CUDNN_FMA_MATH ? ~0U : ~0x1fffU;
      return std::bit_cast<float>(static_cast<const uint32_t*>(addresses[operand])[i] & tf32);
    };
    std::vector<double> sums(shapes[result].numel());
    const int a = (result + 1) % 3, b = (result + 2) % 3;
    for_each_term(shapes[0], shapes[1], shapes[2], g, [&](const std::array<int64_t, 3>& at) {
      sums[at[result]] += read(a, at[a]) * read(b, at[b]);
    });
    std::ranges::copy(sums, Numbers{addresses[result]}.at<float>(0));
  });
  return CUDNN_STATUS_SUCCESS;
}

using Handle = cudnnHandle_t;
using Images = cudnnTensorDescriptor_t;
using Filters = cudnnFilterDescriptor_t;
using Geometry = cudnnConvolutionDescriptor_t;

}  // namespace

size_t cudnnGetVersion() { return 0; }
const char* cudnnGetErrorString(cudnnStatus_t) { return "an error of the emulated library"; }
cudnnStatus_t cudnnCreate(Handle* handle) { return make(handle); }
cudnnStatus_t cudnnDestroy(Handle handle) { return destroy(handle); }
cudnnStatus_t cudnnSetStream(Handle handle, cudaStream_t to) { return assign(handle->stream, to); }
cudnnStatus_t cudnnCreateTensorDescriptor(Images* images) { return make(images); }
cudnnStatus_t cudnnDestroyTensorDescriptor(Images images) { return destroy(images); }
cudnnStatus_t cudnnCreateFilterDescriptor(Filters* filters) { return make(filters); }
cudnnStatus_t cudnnDestroyFilterDescriptor(Filters filters) { return destroy(filters); }
cudnnStatus_t cudnnCreateConvolutionDescriptor(Geometry* g) { return make(g); }
cudnnStatus_t cudnnDestroyConvolutionDescriptor(Geometry g) { return destroy(g); }
cudnnStatus_t cudnnSetConvolutionGroupCount(Geometry g, int n) { return assign(g->groups, n); }
cudnnStatus_t cudnnSetConvolutionMathType(Geometry g, cudnnMathType_t math) {
  return assign(g->math, math);
}

cudnnStatus_t cudnnSetTensor4dDescriptor(Images images, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w) {
  require(format == CUDNN_TENSOR_NCHW && type == CUDNN_DATA_FLOAT, "images are not NCHW in fp32");
  return assign(images->shape, Shape{n, c, h, w});
}

cudnnStatus_t cudnnSetFilter4dDescriptor(Filters filters, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
  require(format == CUDNN_TENSOR_NCHW && type == CUDNN_DATA_FLOAT, "filters are not NCHW in fp32");
  return assign(filters->shape, Shape{k, c, h, w});
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(Geometry g, int pad_h, int pad_w, int u, int v,
                                              int dilation_h, int dilation_w,
                                              cudnnConvolutionMode_t mode, cudnnDataType_t type) {
  require(mode == CUDNN_CROSS_CORRELATION && type == CUDNN_DATA_FLOAT, "another kind of product");
  return assign(*g, cudnnConvolutionStruct{{pad_h, pad_w}, {u, v}, {dilation_h, dilation_w}});
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(Handle, Images, Filters, Geometry, Images, int,
                                                     int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* all) {
  return offer(count, all);
}
cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(Handle, Filters, Images, Geometry, Images,
                                                          int, int* count,
                                                          cudnnConvolutionBwdDataAlgoPerf_t* all) {
  return offer(count, all);
}
cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    Handle, Images, Images, Geometry, Filters, int, int* count,
    cudnnConvolutionBwdFilterAlgoPerf_t* all) {
  return offer(count, all);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(Handle, Images, Filters, Geometry, Images,
                                                      cudnnConvolutionFwdAlgo_t, size_t* bytes) {
  return assign(*bytes, kEngineWorkspace);
}
cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(Handle, Filters, Images, Geometry,
                                                           Images, cudnnConvolutionBwdDataAlgo_t,
                                                           size_t* bytes) {
  return assign(*bytes, kEngineWorkspace);
}
cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(Handle, Images, Images, Geometry,
                                                             Filters,
                                                             cudnnConvolutionBwdFilterAlgo_t,
                                                             size_t* bytes) {
  return assign(*bytes, kEngineWorkspace);
}

cudnnStatus_t cudnnConvolutionForward(Handle handle, const void* alpha, Images x_is, const void* x,
                                      Filters w_is, const void* w, Geometry g,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      size_t bytes, const void* beta, Images y_is, void* y) {
  return convolve(handle, {x_is->shape, w_is->shape, y_is->shape}, {x, w, y}, 2, *g, algorithm,
                  workspace, bytes, alpha, beta);
}
cudnnStatus_t cudnnConvolutionBackwardData(Handle handle, const void* alpha, Filters w_is,
                                           const void* w, Images y_is, const void* y, Geometry g,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           size_t bytes, const void* beta, Images x_is, void* x) {
  return convolve(handle, {x_is->shape, w_is->shape, y_is->shape}, {x, w, y}, 0, *g, algorithm,
                  workspace, bytes, alpha, beta);
}
cudnnStatus_t cudnnConvolutionBackwardFilter(Handle handle, const void* alpha, Images x_is,
                                             const void* x, Images y_is, const void* y, Geometry g,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                             void* workspace, size_t bytes, const void* beta,
                                             Filters w_is, void* w) {
  return convolve(handle, {x_is->shape, w_is->shape, y_is->shape}, {x, w, y}, 1, *g, algorithm,
                  workspace, bytes, alpha, beta);
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
