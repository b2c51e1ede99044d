lockstep_folder(runtime LINKS Threads::Threads PkgConfig::xxhash nlohmann_json::nlohmann_json)
target_link_libraries(lockstep_runtime PRIVATE ${CMAKE_DL_LIBS})
set_property(SOURCE gpu.cpp PROPERTY COMPILE_DEFINITIONS CUDA_LEFT_OUT="${LOCKSTEP_CUDA_LEFT_OUT}")
set_property(SOURCE array.cpp PROPERTY COMPILE_OPTIONS ${LOCKSTEP_BOOKKEEPING_OPTIONS})
