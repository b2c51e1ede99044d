# tests/FOLDER/NAME_test.cpp becomes the program and the test FOLDER_NAME_test.
add_library(lockstep_test_settings INTERFACE)
target_include_directories(lockstep_test_settings INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(lockstep_test_settings
  INTERFACE lockstep fmt::fmt Catch2::Catch2 Eigen3::Eigen nlohmann_json::nlohmann_json
            Threads::Threads)
# Tests spend their time in the library, and compile several times faster unoptimised.
target_compile_options(lockstep_test_settings INTERFACE -O0)

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(lockstep_test_support STATIC ${support})
target_link_libraries(lockstep_test_support PUBLIC lockstep_test_settings)
set_property(SOURCE support/paths.cpp PROPERTY COMPILE_DEFINITIONS
  SOURCE_DIR="${PROJECT_SOURCE_DIR}" BINARY_DIR="${PROJECT_BINARY_DIR}")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
if(TARGET lockstep_cuda AND NOT LOCKSTEP_SANITIZE MATCHES thread)
  add_subdirectory(cuda)
else()
  list(FILTER sources EXCLUDE REGEX "^cuda/")
endif()
foreach(source ${sources})
  string(REGEX REPLACE "\\.cpp$" "" name ${source})
  string(REPLACE "/" "_" name ${name})
  add_executable(${name} ${source})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(${name} PRIVATE lockstep_test_support)
  if(name MATCHES "^apps_|^cuda_training")
    add_dependencies(${name} lockstep_command)
  endif()
  if(name MATCHES "^cuda_")
    add_dependencies(${name} lockstep_cuda_emulated)
  endif()
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77)
endforeach()

# The job that the tests of processes start.
add_executable(dist_job_program dist/job_program.cpp)
set_target_properties(dist_job_program
  PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(dist_job_program PRIVATE lockstep_test_settings)
add_dependencies(dist_job_test dist_job_program)
add_dependencies(apps_hosts_test dist_job_program)
add_dependencies(examples_examples_test examples)

# For scripts/check_transformers.py.
add_executable(apps_logits apps/logits.cpp)
set_target_properties(apps_logits PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(apps_logits PRIVATE lockstep_test_settings)
