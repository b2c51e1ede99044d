lockstep_folder(autograd USES kernels ROOMS tape recompute ops composed .)
target_compile_options(lockstep_autograd PRIVATE ${LOCKSTEP_BOOKKEEPING_OPTIONS})
