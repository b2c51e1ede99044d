# lockstep_unite(TARGET [ONE_UNIT] source...)
# With LOCKSTEP_UNITY, the sources of each subfolder compile as one unit, which reads the headers
# once. ONE_UNIT joins those of a top folder. CMake leaves out sources that have options of
# their own.
function(lockstep_unite target)
  cmake_parse_arguments(arg ONE_UNIT "" "" ${ARGN})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${LOCKSTEP_UNITY} UNITY_BUILD_MODE GROUP)
  # GCC takes a source that the unit includes for a header.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  foreach(source ${arg_UNPARSED_ARGUMENTS})
    # Highway's sources include themselves, once for each instruction set.
    file(STRINGS ${source} includes_itself REGEX "HWY_TARGET_INCLUDE" LIMIT_COUNT 1)
    if(NOT includes_itself)
      cmake_path(ABSOLUTE_PATH source OUTPUT_VARIABLE path)
      cmake_path(RELATIVE_PATH path BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
      cmake_path(GET path PARENT_PATH folder)
      if(arg_ONE_UNIT)
        string(REGEX REPLACE "/.*" "" folder ${folder})
      endif()
      string(MAKE_C_IDENTIFIER ${folder} group)
      set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

# lockstep_folder(NAME [USES folder...] ROOMS room... [LINKS library...] [EXCLUDE regex] [ONE_UNIT])
# Makes the target lockstep_NAME from every source file below the calling folder.
# scripts/check_folders.py holds the includes to USES and ROOMS. ROOMS lists the subfolders from the
# bottom up: "." is the folder's own files, and "*" all subfolders not named, side by side.
function(lockstep_folder name)
  cmake_parse_arguments(arg ONE_UNIT EXCLUDE "USES;ROOMS;LINKS" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  list(FILTER sources EXCLUDE REGEX "(^|/)cuda/")  # see cuda.cmake
  if(arg_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX ${arg_EXCLUDE})
  endif()
  if(NOT sources)
    return()
  endif()
  add_library(lockstep_${name} OBJECT ${sources})
  target_include_directories(lockstep_${name}
    PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(lockstep_${name} PRIVATE LOCKSTEP_EXPLICIT_VIEWS)
  target_link_libraries(lockstep_${name} PRIVATE fmt::fmt ${arg_LINKS})
  target_link_libraries(lockstep PRIVATE lockstep_${name})
  if(arg_ONE_UNIT)
    list(PREPEND sources ONE_UNIT)
  endif()
  lockstep_unite(lockstep_${name} ${sources})
  # These checks follow every call of a method, and matter only where pointers are computed.
  if(LOCKSTEP_SANITIZE MATCHES undefined AND NOT name STREQUAL "kernels")
    target_compile_options(lockstep_${name}
      PRIVATE -fno-sanitize=alignment,null,object-size,pointer-overflow,vptr)
  endif()
  # A sanitized test spends its time in these two. The rest compiles twice as fast unoptimised.
  if(LOCKSTEP_SANITIZE AND NOT name MATCHES "^(kernels|runtime)$")
    target_compile_options(lockstep_${name} PRIVATE
      $<$<NOT:$<BOOL:$<TARGET_PROPERTY:LOCKSTEP_UNINSTRUMENTED>>>:-O0>)
  endif()
endfunction()
