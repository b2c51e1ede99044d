cmake_minimum_required(VERSION 3.25)
project(lockstep VERSION 0.1.0 LANGUAGES C CXX)

option(LOCKSTEP_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(LOCKSTEP_INSTALL "Add the rules for installing" ${PROJECT_IS_TOP_LEVEL})
option(LOCKSTEP_WERROR "Treat warnings as errors" OFF)
option(LOCKSTEP_UNITY "Compile each room as one unit: quicker afresh, slower after an edit" ON)
set(LOCKSTEP_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/options.cmake)
include(cmake/folders.cmake)
include(third_party/dependencies.cmake)
include(third_party/cuda.cmake)

# Kernels register themselves, so the folders are object libraries inside one shared library.
add_library(lockstep SHARED)
add_library(lockstep::lockstep ALIAS lockstep)
target_include_directories(lockstep PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(lockstep PUBLIC cxx_std_20)
target_link_options(lockstep PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(lockstep PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
include(cmake/umbrella.cmake)
include(cmake/moved_headers.cmake)

foreach(folder runtime kernels autograd nn data models dist zero apps)
  add_subdirectory(${folder})
endforeach()
include(cmake/cuda.cmake)
if(LOCKSTEP_INSTALL)
  include(cmake/install.cmake)
endif()

if(LOCKSTEP_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
