lockstep_folder(autograd USES kernels ROOMS tape recompute ops .)
target_compile_options(lockstep_autograd PRIVATE ${LOCKSTEP_BOOKKEEPING_OPTIONS})
