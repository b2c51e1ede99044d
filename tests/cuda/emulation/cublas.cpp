// A double of cuBLASLt: column-major products by the definition, with the rules of cublasLt.h.
#include <cublasLt.h>

#include <cmath>
#include <cstring>

#include "tests/cuda/emulation/numbers.hpp"

namespace lockstep::emulation {

void scribble(void* workspace, size_t bytes, cudaStream_t stream) {
  require_device_memory(workspace, bytes, 256, "a workspace");
  cudaMemsetAsync(workspace, kNotANumber, bytes, stream);
}

bool libraries_refuse() { return std::getenv("LOCKSTEP_EMULATION_REFUSES") != nullptr; }

namespace {

constexpr size_t kWorkspaceBytes = 1000;

struct Layout {
  DType dtype;
  int64_t rows;
  int64_t columns;
  int64_t ld;
  int32_t batch = 1;
  int64_t batch_stride = 0;

  int64_t extent() const { return (batch - 1) * batch_stride + (columns - 1) * ld + rows; }
  int64_t at(int64_t matrix, int64_t row, int64_t column, bool transposed = false) const {
    return matrix * batch_stride + (transposed ? row * ld + column : column * ld + row);
  }
};

struct Operation {
  int32_t transpose_a = CUBLAS_OP_N;
  int32_t transpose_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
  const void* aux = nullptr;
  int64_t aux_ld = 0;

  bool has(uint32_t part) const { return (epilogue & part) == part; }
  bool has_aux() const { return has(CUBLASLT_EPILOGUE_GELU_AUX) || has(CUBLASLT_EPILOGUE_DGELU); }
};

struct Preference {
  uint64_t workspace = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint32_t alignments[4] = {256, 256, 256, 256};
};

template <class Ours, class Theirs>
Ours& as(Theirs* pointer) {
  return *reinterpret_cast<Ours*>(pointer);
}

template <class Theirs, class Ours>
cublasStatus_t make(Theirs** pointer, const Ours& value) {
  *pointer = reinterpret_cast<Theirs*>(new Ours(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Ours, class Theirs>
cublasStatus_t destroy(Theirs* pointer) {
  delete &as<Ours>(pointer);
  return CUBLAS_STATUS_SUCCESS;
}

struct Attribute {
  const void* value;
  size_t bytes;

  template <class T>
  cublasStatus_t into(T& field) const {
    require(bytes == sizeof field, "an attribute of {} bytes is given {}", sizeof field, bytes);
    std::memcpy(&field, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
  }
};

void check_shapes(const Operation& op, const Layout& a, const Layout& b, const Layout& c,
                  const Layout& d) {
  for (const Layout* each : {&a, &b, &c, &d}) {
    require(each->rows > 0 && each->columns > 0 && each->ld >= each->rows,
            "a matrix of {} by {} has the leading dimension {}", each->rows, each->columns,
            each->ld);
    require(each->batch == d.batch, "the batches differ");
  }
  const bool ta = op.transpose_a == CUBLAS_OP_T;
  const bool tb = op.transpose_b == CUBLAS_OP_T;
  require((ta ? a.columns : a.rows) == d.rows && (tb ? b.rows : b.columns) == d.columns &&
              (ta ? a.rows : a.columns) == (tb ? b.columns : b.rows) && c.rows == d.rows &&
              c.columns == d.columns,
          "the shapes of a product do not agree");
  require(
      a.dtype == b.dtype && c.dtype == d.dtype && (d.dtype == a.dtype || d.dtype == DType::float32),
      "the types of a product do not go together");
  require(!op.has_aux() || (op.aux != nullptr && op.aux_ld % 8 == 0 && op.aux_ld >= d.rows),
          "the auxiliary matrix has the leading dimension {}", op.aux_ld);
  require(!op.has(CUBLASLT_EPILOGUE_BIAS) || op.bias != nullptr, "the bias is not set");
}

double apply_epilogue(const Operation& op, DType dtype, double sum, int64_t row, int64_t column) {
  if (op.has(CUBLASLT_EPILOGUE_BIAS)) sum += Numbers{op.bias, dtype}[row];
  const auto gelu = [](double x) {
    return x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
  };
  const Numbers aux{op.aux, dtype};
  if (op.has(CUBLASLT_EPILOGUE_DGELU)) {
    constexpr double kStep = 1e-5;
    const double x = aux[column * op.aux_ld + row];
    return sum * (gelu(x + kStep) - gelu(x - kStep)) / (2 * kStep);
  }
  if (op.has_aux()) aux.set(column * op.aux_ld + row, sum);
  return op.has(CUBLASLT_EPILOGUE_GELU) ? gelu(sum) : sum;
}

}  // namespace
}  // namespace lockstep::emulation

using namespace lockstep;
using namespace lockstep::emulation;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
size_t cublasLtGetVersion() { return 0; }
const char* cublasLtGetStatusString(cublasStatus_t) { return "an error of the emulated library"; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return make(handle, 0); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy<int>(handle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t ld) {
  const DType narrow = type == CUDA_R_16F ? DType::float16 : DType::bfloat16;
  return make(layout, Layout{type == CUDA_R_32F ? DType::float32 : narrow,
                             static_cast<int64_t>(rows), static_cast<int64_t>(columns), ld});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy<Layout>(layout);
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, size_t bytes) {
  const Attribute given{value, bytes};
  if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return given.into(as<Layout>(layout).batch);
  require(name == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, "an unknown layout attribute");
  return given.into(as<Layout>(layout).batch_stride);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  require(compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F, "sums are not taken in fp32");
  return make(operation, Operation());
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy<Operation>(operation);
}
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t bytes) {
  const Attribute given{value, bytes};
  auto& op = as<Operation>(operation);
  if (name == CUBLASLT_MATMUL_DESC_TRANSA) return given.into(op.transpose_a);
  if (name == CUBLASLT_MATMUL_DESC_TRANSB) return given.into(op.transpose_b);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return given.into(op.epilogue);
  if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return given.into(op.bias);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER) return given.into(op.aux);
  require(name == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, "an unknown attribute of a product");
  return given.into(op.aux_ld);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return make(preference, Preference());
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Preference>(preference);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, size_t bytes) {
  const Attribute given{value, bytes};
  auto& wishes = as<Preference>(preference);
  if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return given.into(wishes.workspace);
  if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return given.into(wishes.reductions);
  const int operand = name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  require(operand >= 0 && operand < 4, "an unknown preference");
  return given.into(wishes.alignments[operand]);
}

// The algorithm that it offers needs all the alignment that was promised.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* count) {
  const auto& op = as<Operation>(operation);
  const auto& wishes = as<Preference>(preference);
  check_shapes(op, as<Layout>(a), as<Layout>(b), as<Layout>(c), as<Layout>(d));
  require(wishes.reductions == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, "split sums may be rounded");
  *count = libraries_refuse() && op.epilogue != CUBLASLT_EPILOGUE_DEFAULT ? 0 : 1;
  results[0] = {.workspaceSize = std::min(kWorkspaceBytes, wishes.workspace)};
  std::copy_n(wishes.alignments, 4, results[0].algo.data);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a_address, cublasLtMatrixLayout_t a_layout,
                              const void* b_address, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void* c_address,
                              cublasLtMatrixLayout_t c_layout, void* d_address,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  const auto op = as<Operation>(operation);
  const Layout of[] = {as<Layout>(a_layout), as<Layout>(b_layout), as<Layout>(c_layout),
                       as<Layout>(d_layout)};
  const DType dtype = of[3].dtype;
  const Numbers all[] = {
      {a_address, of[0].dtype}, {b_address, of[1].dtype}, {c_address, dtype}, {d_address, dtype}};
  check_shapes(op, of[0], of[1], of[2], of[3]);
  for (int i = 0; i < 4; ++i) all[i].require_on_device(of[i].extent(), algo->data[i], "a matrix");
  require(c_address != d_address || of[2].ld == of[3].ld, "C is D under another layout");
  if (op.has(CUBLASLT_EPILOGUE_BIAS)) {
    Numbers{op.bias, dtype}.require_on_device(of[3].rows, 16, "the bias");
  }
  if (op.has_aux())
    Numbers{op.aux, dtype}.require_on_device(of[3].rows, 16, "the auxiliary matrix");
  require(workspace_bytes >= kWorkspaceBytes, "the workspace is smaller than the algorithm's");
  scribble(workspace, workspace_bytes, stream);

  const float scales[] = {*static_cast<const float*>(alpha), *static_cast<const float*>(beta)};
  const bool ta = op.transpose_a == CUBLAS_OP_T;
  const bool tb = op.transpose_b == CUBLAS_OP_T;
  queue(stream, [=] {
    const Layout& d = of[3];
    for (int64_t i = 0; i < d.batch * d.columns * d.rows; ++i) {
      const int64_t row = i % d.rows, column = i / d.rows % d.columns;
      const int64_t matrix = i / d.rows / d.columns;
      double sum = 0;
      for (int64_t k = 0; k < (ta ? of[0].rows : of[0].columns); ++k) {
        sum += all[0][of[0].at(matrix, row, k, ta)] * all[1][of[1].at(matrix, k, column, tb)];
      }
      sum *= scales[0];
      if (scales[1] != 0) sum += scales[1] * all[2][of[2].at(matrix, row, column)];
      all[3].set(d.at(matrix, row, column), apply_epilogue(op, dtype, sum, row, column));
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
