# The CUDA module once more, for the CPU: the same host objects and kernel sources, with doubles
# in place of NVIDIA's libraries.
file(GLOB doubles CONFIGURE_DEPENDS emulation/*.cpp)
add_library(lockstep_cuda_emulated MODULE ${LOCKSTEP_CUDA_KERNELS} ${doubles})
set_source_files_properties(${LOCKSTEP_CUDA_KERNELS} PROPERTIES LANGUAGE CXX
  COMPILE_OPTIONS "-include;tests/cuda/emulation/simt.hpp;-fno-strict-aliasing;-Wno-unknown-pragmas")
lockstep_unite(lockstep_cuda_emulated ${doubles})
target_compile_options(lockstep_cuda_emulated PRIVATE -O1)
target_link_libraries(lockstep_cuda_emulated
  PRIVATE lockstep lockstep_cuda_host lockstep_cuda_settings ${CMAKE_DL_LIBS})
target_link_options(lockstep_cuda_emulated PRIVATE LINKER:--no-undefined,-Bsymbolic-functions)

# Tests that run again, as they are, with cuda as the default device.
file(STRINGS rerun.txt tests REGEX "^[a-z]")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS rerun.txt)
foreach(test ${tests})
  string(REGEX MATCH "([a-z]+)_(.+)" parts ${test})
  foreach(order forward reversed)
    set(name cuda_${order}_${test})
    lockstep_test(${name} ${CMAKE_MATCH_1} ${CMAKE_MATCH_2} "*PyTorch*")
    add_dependencies(${name} lockstep_cuda_emulated)
    set_tests_properties(${name}
      PROPERTIES ENVIRONMENT "LOCKSTEP_TEST_DEVICE=cuda;LOCKSTEP_EMULATION_ORDER=${order}")
  endforeach()
endforeach()
