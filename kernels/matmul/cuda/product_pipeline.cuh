// Hopper's pipeline for fused_product.cuh. A block stays on its multiprocessor. One thread has the
// copy engine fill a ring of stages; two crews take tiles in turn, so that one multiplies while the
// other runs its epilogue. Two blocks form a pair, work on the same columns, and each fetches half
// of `b` for both.
#pragma once

#include <cuda.h>

#include "kernels/matmul/cuda/fused_product.cuh"

namespace lockstep::cuda {

/// How the copy engine reads boxes of kSquare columns from a row-major matrix, with zeros outside.
CUtensorMap map_of(const View& matrix, int box_rows);
int multiprocessors();

namespace pipeline {

constexpr int kStages = 5;
constexpr int kPair = 2;
constexpr int kBlockThreads = 3 * kCrew;

struct Stage {
  Square a[kTileDown];
  Square b[kTileAcross];
};

struct Shared {
  Stage stages[kStages];
  Square via[2];
  uint64_t filled[kStages];
  uint64_t emptied[kStages];
  uint64_t turns[2];
};

struct Sizes {
  int down;    // in pairs of tiles
  int across;  // in tiles
  int depth;   // in squares
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

__device__ __forceinline__ void set_up(uint64_t& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(&barrier)),
               "r"(arrivals)
               : "memory");
}

__device__ __forceinline__ void await(uint64_t& barrier, uint32_t parity) {
  asm volatile(
      "{.reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
      "@!done bra AGAIN;}" ::"r"(shared_address(&barrier)),
      "r"(parity)
      : "memory");
}

__device__ __forceinline__ void arrive(uint64_t& barrier, uint32_t block_of_pair) {
  asm volatile(
      "{.reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
      "mbarrier.arrive.shared::cluster.b64 _, [there];}" ::"r"(shared_address(&barrier)),
      "r"(block_of_pair)
      : "memory");
}

__device__ __forceinline__ void expect_bytes(uint64_t& barrier, uint32_t bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)),
      "r"(bytes)
      : "memory");
}

__device__ __forceinline__ void meet_pair() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

template <bool kForBoth>
__device__ __forceinline__ void start_box(void* to, const CUtensorMap& map, int row, int column,
                                          uint64_t& barrier) {
#define LOCKSTEP_COPY(cast, blocks)                                                               \
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes" cast \
               " [%0], [%1, {%2, %3}], [%4]" blocks ";" ::"r"(shared_address(to)),                \
               "l"(&map), "r"(column), "r"(row), "r"(shared_address(&barrier)), "h"(uint16_t{3})  \
               : "memory")
  if constexpr (kForBoth) {
    LOCKSTEP_COPY(".multicast::cluster", ", %5");
  } else {
    LOCKSTEP_COPY("", "");
  }
#undef LOCKSTEP_COPY
}

// Adds 16 terms to a row of the tile's squares.
__device__ __forceinline__ void multiply_across(Sums (&sums)[kTileAcross], uint64_t a, uint64_t b,
                                                bool adds) {
#define LOCKSTEP_FOUR(n, i) \
  "+f"(sums[n][i]), "+f"(sums[n][i + 1]), "+f"(sums[n][i + 2]), "+f"(sums[n][i + 3])
#define LOCKSTEP_SQUARE(n)                                                             \
  LOCKSTEP_FOUR(n, 0), LOCKSTEP_FOUR(n, 4), LOCKSTEP_FOUR(n, 8), LOCKSTEP_FOUR(n, 12), \
      LOCKSTEP_FOUR(n, 16), LOCKSTEP_FOUR(n, 20), LOCKSTEP_FOUR(n, 24), LOCKSTEP_FOUR(n, 28)
#define LOCKSTEP_TEN(t) \
  "%" t "0,%" t "1,%" t "2,%" t "3,%" t "4,%" t "5,%" t "6,%" t "7,%" t "8,%" t "9,"
  asm volatile(
      "{.reg .pred adds; setp.ne.b32 adds, %98, 0;"
      "wgmma.mma_async.sync.aligned.m64n192k16.f32.bf16.bf16 {" LOCKSTEP_TEN("") LOCKSTEP_TEN("1")
          LOCKSTEP_TEN("2") LOCKSTEP_TEN("3") LOCKSTEP_TEN("4") LOCKSTEP_TEN("5") LOCKSTEP_TEN("6")
              LOCKSTEP_TEN("7")
                  LOCKSTEP_TEN("8") "%90,%91,%92,%93,%94,%95}, %96, %97, adds, 1, 1, 0, 0;}"
      : LOCKSTEP_SQUARE(0), LOCKSTEP_SQUARE(1), LOCKSTEP_SQUARE(2)
      : "l"(a), "l"(b), "r"(adds ? 1 : 0));
#undef LOCKSTEP_TEN
#undef LOCKSTEP_SQUARE
#undef LOCKSTEP_FOUR
}

// A place in the ring, and the parity of the rounds made.
struct Slot {
  int stage;
  uint32_t parity;

  __device__ explicit Slot(uint32_t count) : stage(count % kStages), parity(count / kStages % 2) {}
  __device__ void advance() {
    if (++stage == kStages) stage = 0, parity ^= 1;
  }
};

struct Corner {
  int row;
  int column;
};

// The block's tile number `turn`, or a negative row after the last. The tiles of 16 pairs of rows
// come together, so that those rows stay in the cache while the columns pass.
__device__ __forceinline__ Corner corner_of(const Sizes& n, int turn) {
  constexpr unsigned kGroup = 16;
  const unsigned tile = blockIdx.x / kPair + turn * (gridDim.x / kPair);
  if (tile >= n.down * n.across) return {-1, 0};
  const unsigned first = tile / (kGroup * n.across) * kGroup;
  const unsigned height = min(kGroup, n.down - first);
  const unsigned within = tile - first * n.across;
  return {static_cast<int>(((first + within % height) * kPair + blockIdx.x % kPair) * kTileRows),
          static_cast<int>(within / height * kTileColumns)};
}

__device__ __forceinline__ void fill_stages(Shared& shared, const CUtensorMap& a,
                                            const CUtensorMap& b, const Sizes& n) {
  const int own_rows = blockIdx.x % kPair * (kSquare / kPair);
  Slot slot(0);
  for (int turn = 0;; ++turn) {
    const Corner corner = corner_of(n, turn);
    if (corner.row < 0) return;
#pragma unroll 1
    for (int term = 0; term < n.depth * kSquare; term += kSquare, slot.advance()) {
      Stage& stage = shared.stages[slot.stage];
      uint64_t& filled = shared.filled[slot.stage];
      await(shared.emptied[slot.stage], slot.parity ^ 1);
      expect_bytes(filled, sizeof stage);
      start_box<false>(stage.a, a, corner.row, term, filled);
#pragma unroll
      for (int j = 0; j < kTileAcross; ++j) {
        start_box<true>(stage.b[j].word(own_rows, 0), b, corner.column + j * kSquare + own_rows,
                        term, filled);
      }
    }
  }
}

template <class Epilogue>
__device__ __forceinline__ void use_stages(Shared& shared, const Sizes& n, const Epilogue& epilogue,
                                           int own) {
  const auto release = [&](int stage) {
    if (lane() < kPair) arrive(shared.emptied[stage], lane());
  };
  for (int turn = own;; turn += 2) {
    const Corner corner = corner_of(n, turn);
    if (corner.row < 0) return;
    if (turn > 0) await(shared.turns[own], (turn - 1) / 2 % 2);
    ProductTile sums;
    Slot slot(static_cast<uint32_t>(turn) % (2 * kStages) * n.depth);
    int last_stage = 0;
    for (int depth = 0; depth < n.depth; ++depth, last_stage = slot.stage, slot.advance()) {
      const Stage& stage = shared.stages[slot.stage];
      await(shared.filled[slot.stage], slot.parity);
      begin_products();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
#pragma unroll
        for (int i = 0; i < kTileDown; ++i) {
          multiply_across(sums[i], descriptor_of(stage.a[i], 2 * step),
                          descriptor_of(stage.b[0], 2 * step), depth > 0 || step > 0);
        }
      }
      end_products();
      await_products<1>();
      if (depth > 0) release(last_stage);
    }
    if (lane() == 0) arrive(shared.turns[1 - own], blockIdx.x % kPair);
    await_products<0>(sums);
    release(last_stage);
    epilogue(sums, corner.row, corner.column, shared.via[own]);
  }
}

#endif

template <class Epilogue>
__global__ void __launch_bounds__(kBlockThreads, 1)
    fused_product_kernel(const __grid_constant__ CUtensorMap a,
                         const __grid_constant__ CUtensorMap b, Sizes n,
                         const __grid_constant__ Epilogue epilogue) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  if (!epilogue.is_wanted()) return;
  Shared& shared = *dynamic_shared<Shared>();
  if (threadIdx.x == 0) {
    for (uint64_t& barrier : shared.filled) set_up(barrier, 1);
    for (uint64_t& barrier : shared.emptied) set_up(barrier, kPair * kCrew / kWarp);
    for (uint64_t& barrier : shared.turns) set_up(barrier, kCrew / kWarp);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  meet_pair();
  if (const int own = crew(); own == 2) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (threadIdx.x % kCrew == 0) fill_stages(shared, a, b, n);
    __syncwarp();
    meet_pair();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    use_stages(shared, n, epilogue, own);
    meet_pair();  // the other block may still arrive at this one's barriers
  }
#endif
}

}  // namespace pipeline

template <class Epilogue>
void fused_product(const View& a, const View& b, const Epilogue& epilogue, Stream& stream) {
  using namespace pipeline;
  const Sizes n{static_cast<int>(divide_up(a.shape[0], kPair * kTileRows)),
                static_cast<int>(divide_up(b.shape[0], kTileColumns)),
                static_cast<int>(divide_up(a.shape[1], kSquare))};
  const auto kernel = fused_product_kernel<Epilogue>;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)),
        "asking for shared memory");
  cudaLaunchAttribute pairs{.id = cudaLaunchAttributeClusterDimension};
  pairs.val.clusterDim = {kPair, 1, 1};
  const cudaLaunchConfig_t launch{
      .gridDim =
          static_cast<unsigned>(kPair * std::min(n.down * n.across, multiprocessors() / kPair)),
      .blockDim = kBlockThreads,
      .dynamicSmemBytes = sizeof(Shared),
      .stream = native(stream),
      .attrs = &pairs,
      .numAttrs = 1};
  const ProfilerRange range;
  check(cudaLaunchKernelEx(&launch, kernel, map_of(a, kTileRows), map_of(b, kSquare / kPair), n,
                           epilogue),
        "starting a product");
}

}  // namespace lockstep::cuda
