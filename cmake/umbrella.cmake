# Writes <lockstep/lockstep.hpp>, which includes every header in the folders of include/lockstep.
block()
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/include
       ${PROJECT_SOURCE_DIR}/include/*.hpp)
  list(FILTER headers INCLUDE REGEX "^lockstep/.+/")
  list(TRANSFORM headers REPLACE "(.+)" "#include \"\\1\"")
  list(JOIN headers "\n" includes)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/include/lockstep/lockstep.hpp CONTENT
       "// All of Lockstep but <lockstep/eigen.hpp>. CMake writes this file.\n#pragma once\n\n@includes@\n")
endblock()
target_include_directories(lockstep INTERFACE $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
