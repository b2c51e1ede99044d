# examples/NAME.cpp becomes the program bin/examples/NAME.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_custom_target(examples)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  set_target_properties(example_${name} PROPERTIES LOCKSTEP_UNINSTRUMENTED ON
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/examples)
  target_link_libraries(example_${name} PRIVATE lockstep::lockstep)
  # They spend their time in the library, and compile faster unoptimised.
  target_compile_options(example_${name} PRIVATE -O0)
  add_dependencies(examples example_${name})
endforeach()
