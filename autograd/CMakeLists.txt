lockstep_folder(autograd USES kernels)
