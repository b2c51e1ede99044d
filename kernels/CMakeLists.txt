lockstep_folder(kernels USES runtime ROOMS . simd cuda copy elementwise matmul * ONE_UNIT
                LINKS PkgConfig::highway)
