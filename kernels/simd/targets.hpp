// The instruction sets for which CPU kernels are compiled: AVX-512, AVX2 and plain C++ on x86-64,
// NEON on Arm. Each further one would lengthen the build. Include this before any Highway header.
#pragma once

#ifdef LOCKSTEP_WITHOUT_AVX512
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#else
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#endif

#if defined(__x86_64__) && !defined(LOCKSTEP_WITHOUT_AVX512) && \
    __has_builtin(__builtin_shufflevector)
#define LOCKSTEP_HAS_AVX512_BF16 1
#else
#define LOCKSTEP_HAS_AVX512_BF16 0
#endif

#include <string>
#include <vector>

namespace lockstep::kernels {

/// The compiled instruction sets that this CPU runs, fastest first. The first is used, unless
/// LOCKSTEP_INSTRUCTION_SET names another. All give the same bits.
std::vector<std::string> vector_targets();

/// The one in use, as people call it. Throws InputError if that variable names none of them.
std::string instruction_set();

/// Whether that is AVX-512 with VDPBF16PS for products.
bool uses_avx512_bf16();

/// For tests: makes the whole process use one of vector_targets(). No kernel may be running.
void force_vector_target(const std::string& name);

}  // namespace lockstep::kernels
