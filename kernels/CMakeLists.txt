lockstep_folder(kernels USES runtime LINKS PkgConfig::highway)
