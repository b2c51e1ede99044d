lockstep_folder(dist USES runtime ROOMS . transports launch ONE_UNIT
                LINKS Threads::Threads ${CMAKE_DL_LIBS} EXCLUDE "mpi/module\\.cpp")

# MPI sits in a module beside the library, so that a run of one rank never loads it.
if(MPI_C_FOUND)
  add_library(lockstep_mpi MODULE transports/mpi/module.cpp)
  target_include_directories(lockstep_mpi
    PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(lockstep_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(lockstep_mpi PRIVATE MPI::MPI_C ${CMAKE_DL_LIBS})
  add_dependencies(lockstep lockstep_mpi)
  set_property(SOURCE transports/mpi/library.cpp PROPERTY COMPILE_DEFINITIONS
    MPI_MODULE="${CMAKE_SHARED_MODULE_PREFIX}lockstep_mpi${CMAKE_SHARED_MODULE_SUFFIX}"
    MPI_LAUNCHER="${MPIEXEC_EXECUTABLE}")
endif()
