lockstep_folder(autograd USES kernels)
target_compile_options(lockstep_autograd PRIVATE ${LOCKSTEP_BOOKKEEPING_OPTIONS})
