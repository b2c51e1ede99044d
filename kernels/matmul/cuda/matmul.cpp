// Products on cuBLASLt. It is column-major, so it computes outᵀ = bᵀ · aᵀ: its A is our `b`.
#include "kernels/matmul/matmul.hpp"

#include <optional>

#include "kernels/copy/cuda/dense_copy.hpp"
#include "kernels/cuda/plans.hpp"
#include "kernels/cuda/workspace.hpp"
#include "kernels/matmul/cuda/epilogues.hpp"
#include "runtime/fail.hpp"

namespace lockstep::cuda {

void check(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("cuBLASLt failed while {}: {}. CUBLASLT_LOG_LEVEL=1 tells more", what,
       cublasLtGetStatusString(status));
}

namespace {

using kernels::Epilogue;
using kernels::Matmul;

// The choice of algorithm depends on it, so it is fixed.
constexpr uint64_t kMostMatmulWorkspace = uint64_t{32} << 20;

cublasLtHandle_t handle() {
  struct Library {
    Owned<cublasLtHandle_t> handle = create(cublasLtCreate, cublasLtDestroy);
  };
  return rank_local<Library>().handle.get();
}

// Whether the matrices of a batch consist of runs along `inner` that do not overlap.
bool is_dense_along(const View& view, int inner) {
  const int outer = 3 - inner;
  return (view.strides[inner] == 1 || view.shape[inner] == 1) &&
         (view.strides[outer] >= view.shape[inner] || view.shape[outer] == 1);
}

int64_t leading_dimension(const View& view, int inner = 2) {
  return view.shape[3 - inner] == 1 ? view.shape[inner] : view.strides[3 - inner];
}

Owned<cublasLtMatrixLayout_t> layout_of(const View& view) {
  const int inner = is_dense_along(view, 2) ? 2 : 1;
  const cudaDataType narrow = view.dtype == DType::float16 ? CUDA_R_16F : CUDA_R_16BF;
  auto layout = create(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy,
                       view.dtype == DType::float32 ? CUDA_R_32F : narrow, view.shape[inner],
                       view.shape[3 - inner], leading_dimension(view, inner));
  if (view.shape[0] == 1) return layout;
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    check(cublasLtMatrixLayoutSetAttribute(layout.get(), attribute, &value, sizeof value),
          "describing a batch");
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(view.shape[0]));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t{view.strides[0]});
  return layout;
}

cublasLtEpilogue_t epilogue_of(const Matmul& k) {
  if (k.epilogue == Epilogue::gelu_grad) return CUBLASLT_EPILOGUE_DGELU;
  if (k.epilogue == Epilogue::none) {
    return k.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
  if (k.aux) return k.bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
  return k.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
}

// One product's descriptors, and the algorithm that the heuristic puts first.
class MatmulPlan {
 public:
  explicit MatmulPlan(const Matmul& k)
      : operation_(create(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy, CUBLAS_COMPUTE_32F,
                          CUDA_R_32F)),
        a_(layout_of(k.b)),
        b_(layout_of(k.a)),
        c_(layout_of(addend_of(k))),
        d_(layout_of(k.out)) {
    set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, is_dense_along(k.b, 2) ? CUBLAS_OP_N : CUBLAS_OP_T);
    set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, is_dense_along(k.a, 2) ? CUBLAS_OP_N : CUBLAS_OP_T);
    set<uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(k));
    if (k.aux) set<int64_t>(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, leading_dimension(k.aux));
    // The heuristic looks only at the alignment of these two, and must not see more than 16.
    const auto stand_in = [](const View& view) { return uintptr_t{4096} + alignment_of(view); };
    if (k.bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, stand_in(k.bias));
    if (k.aux) set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, stand_in(k.aux));
    choose(k);
  }

  bool is_possible() const { return choice_.has_value(); }

  void run(const Matmul& k, Stream& stream) const {
    if (k.bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, k.bias.address);
    if (k.aux) set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, k.aux.address);
    const float alpha = 1;
    const float beta = k.addend ? 1 : 0;
    const size_t bytes = choice_->workspaceSize;
    const View scratch =
        bytes > 0 ? workspace({static_cast<int64_t>(bytes)}, DType::uint8) : View();
    const ProfilerRange range;
    check(cublasLtMatmul(handle(), operation_.get(), &alpha, k.b.address, a_.get(), k.a.address,
                         b_.get(), &beta, addend_of(k).address, c_.get(), k.out.address, d_.get(),
                         &choice_->algo, scratch.address, bytes, native(stream)),
          "multiplying");
  }

 private:
  static const View& addend_of(const Matmul& k) { return k.addend ? k.addend : k.out; }

  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) const {
    check(cublasLtMatmulDescSetAttribute(operation_.get(), attribute, &value, sizeof value),
          "describing a product");
  }

  void choose(const Matmul& k) {
    const auto wishes = create(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(wishes.get(), attribute, &value, sizeof value),
            "stating a preference");
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostMatmulWorkspace);
    // The other ways to split a sum round its parts to the output's type.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(k.b));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(k.a));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(addend_of(k)));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(k.out));
    cublasLtMatmulHeuristicResult_t best{};
    int count = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle(), operation_.get(), a_.get(), b_.get(), c_.get(),
                                       d_.get(), wishes.get(), 1, &best, &count);
    // An epilogue that does not go with these types is reported in either way.
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return;
    check(status, "choosing an algorithm");
    if (count > 0 && best.state == CUBLAS_STATUS_SUCCESS) choice_ = best;
  }

  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> a_;
  Owned<cublasLtMatrixLayout_t> b_;
  Owned<cublasLtMatrixLayout_t> c_;
  Owned<cublasLtMatrixLayout_t> d_;
  std::optional<cublasLtMatmulHeuristicResult_t> choice_;
};

// False where cuBLASLt has no algorithm.
bool try_product(const Matmul& k, Stream& stream) {
  PlanKey key{{static_cast<int64_t>(k.epilogue)}};
  for (const View* view : {&k.a, &k.b, &k.out, &k.bias, &k.addend, &k.aux}) {
    key.add(*view);
    key.numbers.push_back(alignment_of(*view));
  }
  const MatmulPlan& plan = cached_plan(key, [&] { return MatmulPlan(k); });
  if (plan.is_possible()) plan.run(k, stream);
  return plan.is_possible();
}

// Whether to offer the bias and the epilogue to cuBLASLt, which must then take all.
bool may_fuse(const Matmul& k) {
  if (k.out.shape[0] > 1 || alignment_of(k.bias) < 16) return false;
  if (k.epilogue == Epilogue::none) return true;
  // Its GELU has no stated precision, so fp32 takes ours.
  if (k.out.dtype == DType::float32 || k.addend) return false;
  if (k.epilogue == Epilogue::gelu_grad && k.bias) return false;
  return !k.aux || (alignment_of(k.aux) == 16 && is_dense_along(k.aux, 2) &&
                    leading_dimension(k.aux) % 8 == 0);
}

Matmul with_batch_axis(Matmul k) {
  if (k.epilogue == Epilogue::none) k.aux = {};
  for (View* view : {&k.a, &k.b, &k.out, &k.addend, &k.aux}) {
    if (view->dim() != 2) continue;
    view->shape.insert(0, 1);
    view->strides.insert(0, 0);
  }
  return k;
}

View slice(View view, int axis, int64_t first, int64_t count) {
  if (!view) return view;
  view.address = view.data<std::byte>() + first * view.strides[axis] * element_size(view.dtype);
  view.shape[axis] = count;
  return view;
}

// cuBLASLt is several times slower where a 16-bit matrix's runs are not whole words, even if they
// are padded to that, as an output layer's are. So their ends go to a second product.
bool try_in_two(const Matmul& k) {
  constexpr int64_t kInWord = 8;
  const auto has_ragged_runs = [](const View& view, int axis) {
    return view.dtype != DType::float32 && view.strides[axis] == 1 &&
           view.strides[3 - axis] % kInWord == 0 && view.shape[axis] % kInWord != 0 &&
           view.shape[axis] > 16 * kInWord;
  };
  if (k.bias || k.epilogue != Epilogue::none || k.out.dtype != DType::float32) return false;
  const bool cuts_rows = has_ragged_runs(k.a, 1);
  const bool cuts_terms = has_ragged_runs(k.a, 2);
  const bool cuts_columns = k.a.dtype != DType::float32 && k.out.strides[1] % kInWord == 0 &&
                            k.out.shape[2] % kInWord != 0 && k.out.shape[2] > 16 * kInWord;
  if (!cuts_rows && !cuts_terms && !cuts_columns) return false;
  const int64_t size = cuts_rows ? k.a.shape[1] : cuts_terms ? k.a.shape[2] : k.out.shape[2];
  const int64_t whole = size / kInWord * kInWord;
  for (const auto& [first, count] :
       {std::pair{int64_t{0}, whole}, std::pair{whole, size - whole}}) {
    Matmul part{.a = k.a, .b = k.b, .out = k.out, .addend = k.addend};
    const auto cut = [&, first = first, count = count](int axis,
                                                       std::initializer_list<View*> views) {
      for (View* view : views) *view = slice(*view, axis, first, count);
    };
    if (cuts_rows) {
      cut(1, {&part.a, &part.out, &part.addend});
    } else if (cuts_terms) {
      cut(2, {&part.a});
      cut(1, {&part.b});
      if (first > 0) part.addend = part.out;
    } else {
      cut(2, {&part.b, &part.out, &part.addend});
    }
    kernels::launch<Matmul>(Device::cuda, part);
  }
  return true;
}

void matmul(const Matmul& given, Stream& stream) {
  if (given.row_sums) sum_rows(given.a, given.row_sums, stream);
  if (given.out.numel() == 0) return;
  Matmul k = with_batch_axis(given);
  if (k.a.shape[2] == 0) return finish_product(k, stream);
  if (k.out.shape[0] > INT32_MAX) fail("a batch of {} products is too large", k.out.shape[0]);
  for (View* view : {&k.a, &k.b, &k.addend}) {
    if (!*view || is_dense_along(*view, 2)) continue;
    if (view == &k.addend || !is_dense_along(*view, 1)) *view = dense_copy(*view, view->dtype);
  }
  if (try_in_two(k) || (may_fuse(k) && try_product(k, stream))) return;

  if (!try_product({.a = k.a, .b = k.b, .out = k.out, .addend = k.addend}, stream)) {
    fail("cuBLASLt has no algorithm for {} {} times {} into {}; pad the sizes to multiples of 8",
         k.a.dtype, given.a.shape, given.b.shape, k.out.dtype);
  }
  k.addend = {};
  if (k.bias || k.epilogue != Epilogue::none) finish_product(k, stream);
}

const kernels::Register<Matmul> registered_matmul(Device::cuda, matmul);

}  // namespace
}  // namespace lockstep::cuda
