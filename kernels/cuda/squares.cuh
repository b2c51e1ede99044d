// Products of 64 × 64 matrices of a 16-bit type on tensor cores, by a crew of four warps. Hopper
// has instructions for the whole crew, which run in the background; elsewhere each warp multiplies
// its own 16 rows at once.
#pragma once

#include "kernels/cuda/instructions.cuh"
#include "kernels/cuda/warp.cuh"

namespace lockstep::cuda {

inline constexpr int kSquare = 64;
inline constexpr int kCrew = 4 * kWarp;
inline constexpr int kInWord = 8;  // 16-bit values in 128 bits

/// In shared memory, at a multiple of 1024 bytes. Each row's words are permuted, in the way that
/// Hopper expects, so that a column lies in all banks.
struct Square {
  uint4 words[kSquare * kInWord];
  __device__ uint4* word(int row, int i) { return words + row * kInWord + (i ^ (row & 7)); }
};

/// For a value that is the same in all lanes: lets the compiler keep one copy for the warp.
__device__ inline int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

__device__ inline int crew() { return uniform(static_cast<int>(threadIdx.x / kCrew)); }

/// A square in a crew's registers. A thread holds pairs of neighbours from two rows.
struct Sums {
  static constexpr int kCount = 32;
  float values[kCount];
  __device__ float& operator[](int i) { return values[i]; }

  /// Which of the thread's two rows value i lies in.
  static constexpr int half(int i) { return i / 2 % 2; }
  __device__ static int row(int half) {
    return static_cast<int>(threadIdx.x % kCrew / kWarp * 16) + lane() / 4 + 8 * half;
  }
  __device__ static int column(int i) { return i / 4 * 8 + i % 2 + lane() % 4 * 2; }
};

template <class Visit>
__device__ __forceinline__ void for_each_sum(Visit visit) {
#pragma unroll
  for (int i = 0; i < Sums::kCount; ++i) visit(i);
}

/// Sets all to `others` but the columns from begin to before end, for each of the thread's rows.
__device__ __forceinline__ void keep_columns(Sums& sums, const int (&begin)[2], const int (&end)[2],
                                             float others) {
  // A bit for each of the thread's columns that lies before `column`.
  const auto before = [](int column) {
    const int x = Least()(column > Sums::column(0) ? column - Sums::column(0) : 0, kSquare);
    return (1U << ((x >> 3) * 2 + Least()(x & 7, 2))) - 1;
  };
  const uint32_t kept[2] = {before(end[0]) & ~before(begin[0]), before(end[1]) & ~before(begin[1])};
  for_each_sum([&](int i) {
    if ((kept[Sums::half(i)] >> (i / 4 * 2 + i % 2) & 1) == 0) sums[i] = others;
  });
}

/// Combines the values of the four threads that hold a row.
template <class Combine>
__device__ __forceinline__ float across_sums_row(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(kAllLanes, value, 1));
  return combine(value, __shfl_xor_sync(kAllLanes, value, 2));
}

/// Sums in a 16-bit type, as a left operand.
struct Rounded {
  uint32_t pairs[Sums::kCount / 2];
};

template <class Half>
__device__ __forceinline__ uint32_t round_pair(float low, float high) {
  uint32_t pair = 0;
  if constexpr (std::is_same_v<Half, __half>) {
    const __half2 both = __floats2half2_rn(low, high);
    memcpy(&pair, &both, sizeof pair);
  } else {
    const __nv_bfloat162 both = __floats2bfloat162_rn(low, high);
    memcpy(&pair, &both, sizeof pair);
  }
  return pair;
}

template <class Half>
__device__ __forceinline__ Rounded rounded(Sums& sums) {
  Rounded result;
#pragma unroll
  for (int i = 0; i < Sums::kCount; i += 2)
    result.pairs[i / 2] = round_pair<Half>(sums[i], sums[i + 1]);
  return result;
}

inline constexpr int kSteps = kSquare / 16;

/// The row of a matrix that this lane names when its warp moves 16 columns.
__device__ __forceinline__ uint4* word_named(Square& square, int step) {
  return square.word(Sums::row(0) / 16 * 16 + lane() % 16, 2 * step + lane() / 16);
}

__device__ __forceinline__ Rounded in_registers(Square& square) {
  Rounded result;
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    read_matrices<false>(result.pairs + 4 * step, word_named(square, step));
  }
  return result;
}

__device__ __forceinline__ void put_in(Square& square, const Rounded& values) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const uint32_t* four = values.pairs + 4 * step;
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
                     shared_address(word_named(square, step))),
                 "r"(four[0]), "r"(four[1]), "r"(four[2]), "r"(four[3])
                 : "memory");
  }
#else
#pragma unroll
  for (int i = 0; i < Sums::kCount; i += 2) {
    reinterpret_cast<uint32_t*>(square.word(Sums::row(Sums::half(i)), i / 4))[lane() % 4] =
        values.pairs[i / 2];
  }
#endif
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Rows are permuted over 128 bytes, groups of eight are 1024 bytes apart, and further columns would
// lie in the next square.
__device__ __forceinline__ uint64_t descriptor_of(const Square& square, int words) {
  constexpr uint64_t kLayout = uint64_t{1} << 62 | uint64_t{64} << 32 | sizeof(Square) / 16 << 16;
  return kLayout | (shared_address(&square) / 16 % (1 << 14) + words);
}

#define LOCKSTEP_FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define LOCKSTEP_CREW_PRODUCT(type, operands, ...)                                       \
  asm volatile(                                                                          \
      "{.reg .pred adds; setp.ne.b32 adds, %32, 0;"                                      \
      "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                        \
      " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21," \
      "%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, " operands ";}"                         \
      : LOCKSTEP_FOUR(0), LOCKSTEP_FOUR(4), LOCKSTEP_FOUR(8), LOCKSTEP_FOUR(12),         \
        LOCKSTEP_FOUR(16), LOCKSTEP_FOUR(20), LOCKSTEP_FOUR(24), LOCKSTEP_FOUR(28)       \
      : __VA_ARGS__)
#define LOCKSTEP_IN_EITHER_TYPE(...)            \
  if constexpr (std::is_same_v<Half, __half>) { \
    LOCKSTEP_CREW_PRODUCT("f16", __VA_ARGS__);  \
  } else {                                      \
    LOCKSTEP_CREW_PRODUCT("bf16", __VA_ARGS__); \
  }

// The compiler does not know that products run in the background, so it must be kept from moving
// the uses of their registers.
__device__ __forceinline__ void pin(Sums& sums) {
  for_each_sum([&](int i) { asm volatile("" : "+f"(sums[i])::"memory"); });
}
__device__ __forceinline__ void pin(Rounded& a) {
#pragma unroll
  for (uint32_t& pair : a.pairs) asm volatile("" : "+r"(pair)::"memory");
}
template <class T, int kCount>
__device__ __forceinline__ void pin(T (&all)[kCount]) {
#pragma unroll
  for (T& each : all) pin(each);
}

template <class... Registers>
__device__ __forceinline__ void begin_products(Registers&... registers) {
  (pin(registers), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

template <class Half>
__device__ __forceinline__ void add_product(Sums& sums, Rounded& a, Square& b) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const uint32_t* four = a.pairs + 4 * step;
    LOCKSTEP_IN_EITHER_TYPE("{%33,%34,%35,%36}, %37, adds, 1, 1, 1", "n"(1), "r"(four[0]),
                            "r"(four[1]), "r"(four[2]), "r"(four[3]),
                            "l"(descriptor_of(b, step * 16 * kInWord)))
  }
}

template <class Half>
__device__ __forceinline__ void multiply_by_transposed(Sums& sums, Square& a, Square& b,
                                                       bool adds) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    LOCKSTEP_IN_EITHER_TYPE("%33, %34, adds, 1, 1, 0, 0", "r"(adds || step > 0 ? 1 : 0),
                            "l"(descriptor_of(a, 2 * step)), "l"(descriptor_of(b, 2 * step)))
  }
}

#undef LOCKSTEP_IN_EITHER_TYPE
#undef LOCKSTEP_CREW_PRODUCT
#undef LOCKSTEP_FOUR

__device__ __forceinline__ void end_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kLeft, class... Registers>
__device__ __forceinline__ void await_products(Registers&... registers) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLeft) : "memory");
  (pin(registers), ...);
}

#else

/// Begins a group of products, which write or read these registers.
template <class... Registers>
__device__ __forceinline__ void begin_products(Registers&...) {}

/// sums += a · b
template <class Half, bool kTransposed = false>
__device__ __forceinline__ void add_product(Sums& sums, const Rounded& a, Square& b) {
  const int matrix = lane() / 8;
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
#pragma unroll
    for (int strip = 0; strip < kSteps; ++strip) {  // of 16 columns of the sums
      uint32_t four[4];
      read_matrices<!kTransposed>(
          four, kTransposed
                    ? b.word(16 * strip + matrix / 2 * 8 + lane() % 8, 2 * step + matrix % 2)
                    : b.word(16 * step + lane() % 16, 2 * strip + matrix / 2));
      multiply_in_warp<Half>(sums.values + 8 * strip, a.pairs + 4 * step, four);
      multiply_in_warp<Half>(sums.values + 8 * strip + 4, a.pairs + 4 * step, four + 2);
    }
  }
}

/// sums = a · bᵀ, plus its old value if `adds`.
template <class Half>
__device__ __forceinline__ void multiply_by_transposed(Sums& sums, Square& a, Square& b,
                                                       bool adds) {
  if (!adds) sums = {};
  add_product<Half, true>(sums, in_registers(a), b);
}

__device__ __forceinline__ void end_products() {}

/// Waits for all groups but the last kLeft. Only then may their registers be used.
template <int kLeft, class... Registers>
__device__ __forceinline__ void await_products(Registers&...) {}

#endif

}  // namespace lockstep::cuda
