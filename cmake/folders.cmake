# lockstep_folder(NAME [USES folder...] [LINKS library...] [EXCLUDE regex])
# Makes the target lockstep_NAME from every source file below the calling folder.
# scripts/check_folders.py reads USES to check the includes.
function(lockstep_folder name)
  cmake_parse_arguments(arg "" "EXCLUDE" "USES;LINKS" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  list(FILTER sources EXCLUDE REGEX "^cuda/")  # see cuda.cmake
  if(arg_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX ${arg_EXCLUDE})
  endif()
  if(NOT sources)
    return()
  endif()
  add_library(lockstep_${name} OBJECT ${sources})
  target_include_directories(lockstep_${name}
    PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(lockstep_${name} PRIVATE fmt::fmt ${arg_LINKS})
  target_link_libraries(lockstep PRIVATE lockstep_${name})
  # A sanitized test spends its time in these two. The rest compiles twice as fast unoptimised.
  if(LOCKSTEP_SANITIZE AND NOT name MATCHES "^(kernels|runtime)$")
    target_compile_options(lockstep_${name} PRIVATE -O0)
  endif()
endfunction()
