#include "kernels/indexing/embedding.hpp"

#include <cstring>

#include "kernels/simd/rows.hpp"
#include "kernels/simd/targets.hpp"
#include "runtime/fail.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/indexing/cpu/embedding.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kGrain = 8192;  // elements
constexpr int64_t kColumnRun = 64;

const int64_t* checked_ids(const View& ids, int64_t rows) {
  const int64_t* values = ids.data<int64_t>();
  for (int64_t i = 0, count = ids.numel(); i < count; ++i) {
    if (values[i] >= 0 && values[i] < rows) continue;
    fail(
        "embedding: id {} (element {} of the ids) is outside the table, whose ids run from 0 to "
        "{}; "
        "check that the tokenizer matches the model, or enlarge the table",
        values[i], i, rows - 1);
  }
  return values;
}

void embed(const Embed& k) {
  const int64_t* ids = checked_ids(k.ids, k.table.shape[0]);
  const int64_t width = k.table.shape[1];
  if (width == 0) return;
  parallel_for(k.ids.numel(), kGrain / width, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      std::memcpy(element_address(k.output, i * width), element_address(k.table, ids[i] * width),
                  width * element_size(k.table.dtype));
    }
  });
}

void embed_backward(const EmbedGrad& k) {
  const int64_t* ids = checked_ids(k.ids, k.table.shape[0]);
  const int64_t count = k.ids.numel();
  const int64_t width = k.table.shape[1];
  // Threads split the columns, so each element's terms keep their order.
  parallel_for(width, count * width < kGrain ? width : kColumnRun, [&](int64_t begin, int64_t end) {
    auto* buffer = reinterpret_cast<float*>(thread_scratch(0, (end - begin) * sizeof(float)));
    for (int64_t row = 0; row < count; ++row) {
      const int64_t first = row / k.ids_per_row * width + begin;
      const float* values = read_row(k.values, first, end - begin, buffer);
      float* sums = k.table.data<float>() + ids[row] * width + begin;
      for_each_vector(end - begin, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
        store(load(sums + i, lanes) + load(values + i, lanes), sums + i, lanes);
      });
    }
  });
}

}  // namespace
}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
LOCKSTEP_REGISTER_SIMD(Embed, embed);
LOCKSTEP_REGISTER_SIMD(EmbedGrad, embed_backward);
}  // namespace lockstep::kernels
#endif
