lockstep_folder(dist USES runtime LINKS Threads::Threads)
