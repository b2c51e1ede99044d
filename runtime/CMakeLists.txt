lockstep_folder(runtime ROOMS . device profiling memory threads io ONE_UNIT
                LINKS Threads::Threads PkgConfig::xxhash nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
set_property(SOURCE device/gpu.cpp
  PROPERTY COMPILE_DEFINITIONS CUDA_LEFT_OUT="${LOCKSTEP_CUDA_LEFT_OUT}")
set_property(SOURCE memory/array.cpp PROPERTY COMPILE_OPTIONS ${LOCKSTEP_BOOKKEEPING_OPTIONS})
