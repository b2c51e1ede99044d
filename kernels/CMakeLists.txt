lockstep_folder(kernels USES runtime ROOMS . simd cuda copy elementwise matmul * ONE_UNIT
                LINKS PkgConfig::highway)

# A sanitizer finds nothing in code that this host cannot run, and threads race alike in all sets.
if(LOCKSTEP_SANITIZE)
  file(STRINGS /proc/cpuinfo has_avx512 REGEX avx512f LIMIT_COUNT 1)
  if(NOT has_avx512 OR LOCKSTEP_SANITIZE MATCHES thread)
    target_compile_definitions(lockstep_kernels PRIVATE LOCKSTEP_WITHOUT_AVX512)
  endif()
endif()

# Its loops are plain C++, shared with the GPU. Vectors change no bit of them.
if(NOT LOCKSTEP_SANITIZE)
  set_property(SOURCE recurrence/cpu/delta_rule.cpp PROPERTY COMPILE_OPTIONS -O3)
endif()

# It is compiled for instructions that the rest of its unit must not use.
set_property(SOURCE matmul/cpu/gemm_pairs.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
