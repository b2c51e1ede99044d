lockstep_folder(nn USES autograd ROOMS . *)
