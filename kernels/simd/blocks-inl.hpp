// Sums and maps over a contiguous run of any floating-point type, a block of fp32 at a time.
#if defined(LOCKSTEP_BLOCKS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_BLOCKS_INL
#undef LOCKSTEP_BLOCKS_INL
#else
#define LOCKSTEP_BLOCKS_INL
#endif

#include "kernels/simd/rows.hpp"
#include "kernels/simd/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {

constexpr int64_t kBlock = 1024;

/// Calls visit(offset, count) for each block of [first, first + size).
template <class Visit>
HWY_INLINE void for_each_block(int64_t first, int64_t size, const Visit& visit) {
  for (int64_t done = 0; done < size; done += kBlock)
    visit(first + done, std::min(kBlock, size - done));
}

HWY_INLINE float sum_floats(const float* values, int64_t count) {
  return sum_vectors(
      count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE { return load(values + i, lanes); });
}

/// out = map(a, b) on elements [first, first + size) of all three. `b` may be `a`.
template <class Map>
HWY_INLINE void map_run(const View& a, const View& b, const View& out, int64_t first, int64_t size,
                        const Map& map) {
  for_each_block(first, size, [&](int64_t offset, int64_t count) LOCKSTEP_INLINE {
    float buffers[2][kBlock];
    const float* x = read_row(a, offset, count, buffers[0]);
    const float* y = &a == &b ? x : read_row(b, offset, count, buffers[1]);
    float* result = row_to_write(out, offset, buffers[0]);
    for_each_vector(count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
      store(map(load(x + i, lanes), load(y + i, lanes)), result + i, lanes);
    });
    write_row(out, offset, count, result);
  });
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
