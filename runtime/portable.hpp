#pragma once

// Marks arithmetic that the CPU and the GPU must do with one formula.
#ifdef __CUDACC__
#define LOCKSTEP_PORTABLE __host__ __device__ inline
#else
#define LOCKSTEP_PORTABLE inline
#endif
