# A user's project, which scripts/check-package builds outside the checkout.
cmake_minimum_required(VERSION 3.25)
project(reverser CXX)
enable_testing()

if(LOCKSTEP_URL)
  include(FetchContent)
  FetchContent_Declare(lockstep GIT_REPOSITORY ${LOCKSTEP_URL} GIT_TAG main)
  FetchContent_MakeAvailable(lockstep)
else()
  find_package(lockstep 0.1 REQUIRED)
endif()

add_executable(reverser reverser.cpp)
target_link_libraries(reverser PRIVATE lockstep::lockstep)

if(NOT LOCKSTEP_URL)  # the headers at released paths must be installed too
  find_package(Eigen3 REQUIRED)
  add_executable(released_api released_api.cpp)
  target_link_libraries(released_api PRIVATE lockstep::lockstep Eigen3::Eigen)
endif()

foreach(property COMPILE_OPTIONS COMPILE_DEFINITIONS LINK_OPTIONS LINK_LIBRARIES)
  get_directory_property(on_folder ${property})
  get_target_property(on_target lockstep::lockstep INTERFACE_${property})
  if(on_folder OR on_target)
    message(FATAL_ERROR "Lockstep leaks ${property}: ${on_folder} ${on_target}")
  endif()
endforeach()
foreach(variable BUILD_TYPE CXX_FLAGS CXX_STANDARD EXPORT_COMPILE_COMMANDS
                 RUNTIME_OUTPUT_DIRECTORY)
  if(CMAKE_${variable})
    message(FATAL_ERROR "Lockstep leaks CMAKE_${variable}: ${CMAKE_${variable}}")
  endif()
endforeach()
