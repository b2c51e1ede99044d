// The host's side of product_pipeline.cuh.
#ifdef __CUDACC__
#include <cudaTypedefs.h>

#include "kernels/matmul/cuda/fused_product.cuh"
#include "lockstep/runtime/error.hpp"

namespace lockstep::cuda {
namespace {

// Which of the compiled architectures the driver took shows only in the device's own copy.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__device__ bool is_compiled_for_hopper = true;
#else
__device__ bool is_compiled_for_hopper = false;
#endif

}  // namespace

bool runs_hopper_code() {
  static const bool has = [] {
    bool found = false;
    check(cudaMemcpyFromSymbol(&found, is_compiled_for_hopper, sizeof found),
          "loading the kernels");
    return found;
  }();
  return has;
}

int multiprocessors() {
  static const int count = [] {
    int device = 0;
    int found = 0;
    check(cudaGetDevice(&device), "asking for the GPU's number");
    check(cudaDeviceGetAttribute(&found, cudaDevAttrMultiProcessorCount, device),
          "asking for the GPU's size");
    return found;
  }();
  return count;
}

CUtensorMap map_of(const View& matrix, int box_rows) {
  // Looked up, so that the module also loads where there is no driver.
  static const auto encode = [] {
    void* found = nullptr;
#if defined(CUDART_VERSION) && CUDART_VERSION < 12050
    check(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &found, cudaEnableDefault),
          "looking into the driver");
#else
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000,
                                           cudaEnableDefault),
          "looking into the driver");
#endif
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(found);
  }();
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(matrix.shape[1]),
                              static_cast<cuuint64_t>(matrix.shape[0])};
  const auto stride = static_cast<cuuint64_t>(2 * matrix.strides[0]);
  const cuuint32_t box[] = {kSquare, static_cast<cuuint32_t>(box_rows)};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map{};
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, matrix.address, sizes, &stride, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw Error("the CUDA driver refused to describe a matrix of " + to_string(matrix.shape) +
                ", with error " + std::to_string(status));
  }
  return map;
}

}  // namespace lockstep::cuda
#endif
