# The cuda/ subfolders make one module beside the library, loaded when the device is first asked
# for. The tests link the same host code and kernel sources into a second one, for the CPU.
if(LOCKSTEP_CUDA_LEFT_OUT)
  return()
endif()

file(GLOB host_sources CONFIGURE_DEPENDS
     runtime/device/cuda/*.cpp kernels/cuda/*.cpp kernels/*/cuda/*.cpp dist/transports/cuda/*.cpp)
set(graph_source ${PROJECT_SOURCE_DIR}/kernels/attention/cuda/attention_graph.cpp)
list(REMOVE_ITEM host_sources ${graph_source})
file(GLOB LOCKSTEP_CUDA_KERNELS CONFIGURE_DEPENDS kernels/*/cuda/*.cu)

add_library(lockstep_cuda_settings INTERFACE)
target_include_directories(lockstep_cuda_settings
  INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(lockstep_cuda_settings INTERFACE lockstep_cuda_headers fmt::fmt)

add_library(lockstep_cuda_host OBJECT ${host_sources})
target_link_libraries(lockstep_cuda_host PRIVATE lockstep_cuda_settings)
lockstep_unite(lockstep_cuda_host ONE_UNIT ${host_sources})

add_library(lockstep_cuda MODULE ${LOCKSTEP_CUDA_KERNELS} ${graph_source})
target_link_libraries(lockstep_cuda PRIVATE lockstep lockstep_cuda_host lockstep_cuda_settings
                                            lockstep_cuda_libraries ${CMAKE_DL_LIBS})
target_link_options(lockstep_cuda PRIVATE LINKER:--no-undefined,--build-id=sha1)
# As on the CPU, a contracted multiply-add would round differently.
target_compile_options(lockstep_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;-Xcompiler=-ffp-contract=off>"
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${LOCKSTEP_WERROR}>>:--Werror=all-warnings>")

# One source file uses cuDNN's front end. It builds each graph once, so it needs no optimising.
set_source_files_properties(${graph_source} PROPERTIES COMPILE_OPTIONS -O0)
find_path(LOCKSTEP_CUDNN_FRONTEND cudnn_frontend.h DOC "cuDNN's front end; downloaded if not found")
if(LOCKSTEP_CUDNN_FRONTEND)
  target_include_directories(lockstep_cuda SYSTEM PRIVATE ${LOCKSTEP_CUDNN_FRONTEND})
else()
  set(folder ${PROJECT_BINARY_DIR}/cudnn-frontend)
  set(script ${PROJECT_SOURCE_DIR}/third_party/fetch_cudnn_frontend.cmake)
  add_custom_command(OUTPUT ${folder}/fetched DEPENDS ${script}
                     COMMAND ${CMAKE_COMMAND} -DFOLDER=${folder} -P ${script})
  set_source_files_properties(${graph_source} PROPERTIES OBJECT_DEPENDS ${folder}/fetched)
  target_include_directories(lockstep_cuda SYSTEM PRIVATE ${folder}/include)
endif()

if(LOCKSTEP_SANITIZE)
  set_target_properties(lockstep_cuda PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
