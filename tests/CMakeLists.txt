# Each folder is a program, FOLDER_tests, and each NAME_test.cpp in it the test FOLDER_NAME_test.
add_library(lockstep_test_settings INTERFACE)
target_include_directories(lockstep_test_settings INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(lockstep_test_settings
  INTERFACE lockstep fmt::fmt Catch2::Catch2 Eigen3::Eigen nlohmann_json::nlohmann_json
            Threads::Threads PkgConfig::utf8proc PkgConfig::zlib PkgConfig::zstd)
# Tests spend their time in the library, and compile several times faster unoptimised.
target_compile_options(lockstep_test_settings INTERFACE -O0)

add_library(lockstep_test_main STATIC support/main.cpp)
target_link_libraries(lockstep_test_main PUBLIC lockstep_test_support)
set_target_properties(lockstep_test_main PROPERTIES LOCKSTEP_UNINSTRUMENTED ON)

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
list(FILTER support EXCLUDE REGEX "main\\.cpp$")
add_library(lockstep_test_support STATIC ${support})
target_link_libraries(lockstep_test_support PUBLIC lockstep_test_settings)
lockstep_unite(lockstep_test_support ${support})
set_property(SOURCE support/paths.cpp PROPERTY COMPILE_DEFINITIONS
  SOURCE_DIR="${PROJECT_SOURCE_DIR}" BINARY_DIR="${PROJECT_BINARY_DIR}"
  SANITIZERS="${LOCKSTEP_SANITIZE}")

# Runs the cases of tests/FOLDER/FILE.cpp that match ARGN. scripts/test builds the target of its name.
function(lockstep_test name folder file)
  add_test(NAME ${name} COMMAND ${folder}_tests "[#${file}]${ARGN}")
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77)
  add_custom_target(${name})
  add_dependencies(${name} ${folder}_tests)
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
if(TARGET lockstep_cuda AND NOT LOCKSTEP_SANITIZE MATCHES thread)
  add_subdirectory(cuda)
else()
  list(FILTER sources EXCLUDE REGEX "^cuda/")
endif()
foreach(source ${sources})
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET source STEM file)
  if(NOT TARGET ${folder}_tests)
    add_executable(${folder}_tests)
    set_target_properties(${folder}_tests
      PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    target_link_libraries(${folder}_tests PRIVATE lockstep_test_main)
    # ThreadSanitizer must see how the tests' own threads wait for each other.
    if(NOT LOCKSTEP_SANITIZE MATCHES thread)
      set_target_properties(${folder}_tests PROPERTIES LOCKSTEP_UNINSTRUMENTED ON)
    endif()
  endif()
  target_sources(${folder}_tests PRIVATE ${source})
  lockstep_unite(${folder}_tests ${source})
  lockstep_test(${folder}_${file} ${folder} ${file})
endforeach()
if(LOCKSTEP_SANITIZE)
  # These repeat long runs of what other tests cover, and would take minutes.
  set_tests_properties(apps_kill_test apps_memory_test examples_examples_test zero_pinned_test
    PROPERTIES DISABLED ON)
  if(TEST cuda_pinned_test)
    set_tests_properties(cuda_pinned_test PROPERTIES DISABLED ON)
  endif()
endif()
if(LOCKSTEP_SANITIZE MATCHES thread)
  # These take minutes, and their ranks meet just as those of zero_layouts_test do.
  set_tests_properties(zero_composed_modules_test zero_small_memory_test PROPERTIES DISABLED ON)
endif()
add_dependencies(apps_tests lockstep_command)
if(TARGET cuda_tests)
  add_dependencies(cuda_tests lockstep_command lockstep_cuda_emulated)
endif()

add_test(NAME portable_math
         COMMAND ${PROJECT_SOURCE_DIR}/scripts/check_math.py $<TARGET_FILE:lockstep>)

# The job that the tests of processes start.
add_executable(dist_job_program dist/job_program.cpp)
set_target_properties(dist_job_program
  PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(dist_job_program PRIVATE lockstep_test_settings)
add_dependencies(dist_tests dist_job_program)
add_dependencies(apps_tests dist_job_program)
add_dependencies(examples_tests examples)

# For scripts/check-bits, which builds it with other compilers: only the tests of pinned bits.
if(LOCKSTEP_CHECK_BITS)
  add_executable(bits_tests runtime/portable_math_test.cpp kernels/exact_products_test.cpp
                 kernels/same_bits_test.cpp models/pinned_test.cpp zero/pinned_test.cpp)
  target_link_libraries(bits_tests PRIVATE lockstep_test_main)
  set_target_properties(bits_tests PROPERTIES UNITY_BUILD ON)
  # The rest compiles twice as fast unoptimised, and an emulator spends its time in these.
  target_compile_options(lockstep_kernels PRIVATE -O2)
  target_compile_options(lockstep_runtime PRIVATE -O2)
endif()

# For scripts/check_transformers.py.
add_executable(apps_logits apps/logits.cpp)
set_target_properties(apps_logits PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(apps_logits PRIVATE lockstep_test_settings)

# scripts/check-package builds it as a user would. Here it is only listed, for clang-tidy.
add_library(package_reverser OBJECT EXCLUDE_FROM_ALL package/reverser.cpp)
target_link_libraries(package_reverser PRIVATE lockstep)

# What a program could use in an earlier release. It sees the public headers alone.
add_executable(released_api package/released_api.cpp)
set_target_properties(released_api PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(released_api PRIVATE lockstep Eigen3::Eigen)
target_compile_options(released_api PRIVATE -O0)
add_test(NAME released_api
         COMMAND sh -c [[folder=$(mktemp -d) && trap 'rm -r "$folder"' EXIT && "$0" "$folder/new"]]
                 $<TARGET_FILE:released_api>)

# x.mean(2, 3) compiles as it always did, and draws a warning.
file(CONFIGURE OUTPUT second_axis.cpp CONTENT [[
#include "lockstep/autograd/tensor.hpp"
lockstep::Tensor pooled(const lockstep::Tensor& x) { return x.mean(2, 3); }
]])
add_test(NAME second_axis_warning COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only
         -I${PROJECT_SOURCE_DIR}/include second_axis.cpp)
set_tests_properties(second_axis_warning
  PROPERTIES PASS_REGULAR_EXPRESSION "warning: .*not an axis" FAIL_REGULAR_EXPRESSION "error")
add_custom_target(second_axis_warning)
