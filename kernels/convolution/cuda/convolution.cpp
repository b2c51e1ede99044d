// Convolution on cuDNN, always on fp32 arrays. For 16-bit operands it may use TF32, which holds
// both of their types exactly, and whose sums are fp32 as the weight's gradient needs.
#include "kernels/convolution/convolution.hpp"

#include "kernels/copy/cuda/dense_copy.hpp"
#include "kernels/cuda/plans.hpp"
#include "kernels/cuda/workspace.hpp"
#include "kernels/matmul/cuda/epilogues.hpp"
#include "runtime/fail.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

// The choice of algorithm depends on it, so it is fixed.
constexpr size_t kMostWorkspaceBytes = size_t{1} << 30;
constexpr int kMostAlgorithms = 32;
constexpr float kOne = 1;
constexpr float kZero = 0;

int as_int(int64_t value) {
  if (value > INT32_MAX) {
    fail("a convolution on cuda takes sizes under 2^31, not {}; use a smaller micro-batch", value);
  }
  return static_cast<int>(value);
}

Owned<cudnnTensorDescriptor_t> describe_images(const Shape& shape) {
  as_int(shape.numel());
  auto images = create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  check(cudnnSetTensor4dDescriptor(images.get(), CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT,
                                   as_int(shape[0]), as_int(shape[1]), as_int(shape[2]),
                                   as_int(shape[3])),
        "describing images");
  return images;
}

// cuDNN's three passes differ in the names of their functions and the order of their operands.
struct Problem {
  Owned<cudnnTensorDescriptor_t> input;
  Owned<cudnnFilterDescriptor_t> weight;
  Owned<cudnnTensorDescriptor_t> output;
  Owned<cudnnConvolutionDescriptor_t> geometry;
  bool allows_winograd;

  Problem(const View& x, const View& w, const View& y, const ConvGeometry& g)
      : input(describe_images(x.shape)),
        weight(create(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor)),
        output(describe_images(y.shape)),
        geometry(create(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor)),
        allows_winograd(g.allows_winograd) {
    check(cudnnSetFilter4dDescriptor(weight.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW,
                                     as_int(w.shape[0]), as_int(w.shape[1]), as_int(w.shape[2]),
                                     as_int(w.shape[3])),
          "describing filters");
    check(cudnnSetConvolution2dDescriptor(
              geometry.get(), as_int(g.padding[0]), as_int(g.padding[1]), as_int(g.stride[0]),
              as_int(g.stride[1]), as_int(g.dilation[0]), as_int(g.dilation[1]),
              CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
          "describing a convolution");
    check(cudnnSetConvolutionGroupCount(geometry.get(), as_int(g.groups)), "setting the groups");
    check(cudnnSetConvolutionMathType(
              geometry.get(), x.dtype == DType::float32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH),
          "choosing the arithmetic");
  }

  static PlanKey key(const View& x, const View& w, const View& y, const ConvGeometry& g) {
    PlanKey key{{g.stride[0], g.stride[1], g.padding[0], g.padding[1], g.dilation[0], g.dilation[1],
                 g.groups, g.allows_winograd}};
    for (const View* view : {&x, &w, &y}) key.add(*view);
    return key;
  }
};

template <class Algorithm>
struct Plan {
  Problem problem;
  Algorithm algorithm;
  size_t bytes;

  View scratch() const { return workspace({static_cast<int64_t>(bytes)}, DType::uint8); }
};

bool is_winograd(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED;
}
bool is_winograd(cudnnConvolutionBwdDataAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD ||
         algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED;
}
bool is_winograd(cudnnConvolutionBwdFilterAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD ||
         algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED;
}

// The heuristic's best deterministic algorithm that fits; nothing is timed.
template <class Ranked, class Algorithm, class Rank, class Measure, class First, class Second,
          class Result>
Plan<Algorithm> choose(cudnnHandle_t handle, const Problem& problem, Rank rank, Measure measure,
                       const First& first, const Second& second, const Result& result,
                       Algorithm general) {
  Ranked ranked[kMostAlgorithms] = {};
  int count = 0;
  check(rank(handle, first.get(), second.get(), problem.geometry.get(), result.get(),
             kMostAlgorithms, &count, ranked),
        "ranking convolution algorithms");
  size_t bytes = 0;
  const auto status_of = [&](Algorithm algorithm) {
    return measure(handle, first.get(), second.get(), problem.geometry.get(), result.get(),
                   algorithm, &bytes);
  };
  for (int i = 0; i < count; ++i) {
    if (!problem.allows_winograd && is_winograd(ranked[i].algo)) continue;
    if (ranked[i].status == CUDNN_STATUS_SUCCESS && ranked[i].determinism == CUDNN_DETERMINISTIC &&
        status_of(ranked[i].algo) == CUDNN_STATUS_SUCCESS && bytes <= kMostWorkspaceBytes) {
      return {problem, ranked[i].algo, bytes};
    }
  }
  check(status_of(general), "looking for a deterministic convolution");
  return {problem, general, bytes};
}

bool suits_cudnn(const View& view) {
  return view.dtype == DType::float32 && alignment_of(view) == 16;
}
View to_read(const View& view) {
  return suits_cudnn(view) ? view : dense_copy(view, DType::float32);
}
View to_write(const View& view) {
  return suits_cudnn(view) ? view : workspace(view.shape, DType::float32);
}

// Runs one pass, whose cuDNN function reads `first` and `second` and writes `result`.
template <class Algorithm, class Pass, class First, class Second, class Result>
void convolve(Pass pass, const Plan<Algorithm>& plan, const First& first_shape, const View& first,
              const Second& second_shape, const View& second, const Result& result_shape,
              const View& result, const View& bias, Stream& stream) {
  const View operands[] = {to_read(first), to_read(second), to_write(result), plan.scratch()};
  const ProfilerRange range;
  check(pass(cudnn_handle(stream), &kOne, first_shape.get(), operands[0].address,
             second_shape.get(), operands[1].address, plan.problem.geometry.get(), plan.algorithm,
             operands[3].address, plan.bytes, &kZero, result_shape.get(), operands[2].address),
        "convolving");
  if (bias || !suits_cudnn(result)) finish_convolution(operands[2], bias, result, stream);
}

void forward(const Conv& k, Stream& stream) {
  const auto& plan = cached_plan(Problem::key(k.input, k.weight, k.output, k.geometry), [&] {
    const Problem p(k.input, k.weight, k.output, k.geometry);
    return choose<cudnnConvolutionFwdAlgoPerf_t>(
        cudnn_handle(stream), p, cudnnGetConvolutionForwardAlgorithm_v7,
        cudnnGetConvolutionForwardWorkspaceSize, p.input, p.weight, p.output,
        CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM);
  });
  const Problem& p = plan.problem;
  convolve(cudnnConvolutionForward, plan, p.input, k.input, p.weight, k.weight, p.output, k.output,
           k.bias, stream);
}

void input_grad(const ConvInputGrad& k, Stream& stream) {
  const PlanKey key = Problem::key(k.grad_input, k.weight, k.grad_output, k.geometry);
  const auto& plan = cached_plan(key, [&] {
    const Problem p(k.grad_input, k.weight, k.grad_output, k.geometry);
    return choose<cudnnConvolutionBwdDataAlgoPerf_t>(
        cudnn_handle(stream), p, cudnnGetConvolutionBackwardDataAlgorithm_v7,
        cudnnGetConvolutionBackwardDataWorkspaceSize, p.weight, p.output, p.input,
        CUDNN_CONVOLUTION_BWD_DATA_ALGO_1);
  });
  const Problem& p = plan.problem;
  convolve(cudnnConvolutionBackwardData, plan, p.weight, k.weight, p.output, k.grad_output, p.input,
           k.grad_input, {}, stream);
}

void weight_grad(const ConvWeightGrad& k, Stream& stream) {
  const PlanKey key = Problem::key(k.input, k.grad_weight, k.grad_output, k.geometry);
  const auto& plan = cached_plan(key, [&] {
    const Problem p(k.input, k.grad_weight, k.grad_output, k.geometry);
    return choose<cudnnConvolutionBwdFilterAlgoPerf_t>(
        cudnn_handle(stream), p, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
        cudnnGetConvolutionBackwardFilterWorkspaceSize, p.input, p.output, p.weight,
        CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1);
  });
  const Problem& p = plan.problem;
  convolve(cudnnConvolutionBackwardFilter, plan, p.input, k.input, p.output, k.grad_output,
           p.weight, k.grad_weight, {}, stream);
}

const Register<Conv> registered_forward(Device::cuda, forward);
const Register<ConvInputGrad> registered_input_grad(Device::cuda, input_grad);
const Register<ConvWeightGrad> registered_weight_grad(Device::cuda, weight_grad);

}  // namespace
}  // namespace lockstep::cuda
