# Compiler settings for Lockstep's own targets. None of them reaches a project that embeds it.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_CXX_FLAGS_RELEASE "-O2")
  find_program(LOCKSTEP_CCACHE ccache)
  if(LOCKSTEP_CCACHE)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${LOCKSTEP_CCACHE})
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
elseif(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES AND NOT CMAKE_CXX_FLAGS MATCHES "-O")
  # A parent that chose no build type would otherwise get unoptimised kernels.
  string(APPEND CMAKE_CXX_FLAGS " -O2")
endif()

# A contracted multiply-add rounds differently, and the compiler would choose where.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-math-errno;-fno-semantic-interposition>"
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-Wno-sign-compare>")
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports these inside the standard library's own headers.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict;-Wno-maybe-uninitialized;-Wno-psabi>")
endif()
if(LOCKSTEP_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Werror>)
endif()
if(LOCKSTEP_SANITIZE)
  # A target with this property compiles as in the plain build, so ccache already has its objects.
  set(plain $<BOOL:$<TARGET_PROPERTY:LOCKSTEP_UNINSTRUMENTED>>)
  set(flags -fsanitize=${LOCKSTEP_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_compile_options("$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<NOT:${plain}>>:${flags}>")
  add_link_options(-fsanitize=${LOCKSTEP_SANITIZE})
endif()

# For code that makes many tensors and views. By default GCC clears them with `rep stos`, which is
# slow to start. Tuning for this CPU makes it use plain stores, and needs no newer instructions.
set(LOCKSTEP_BOOKKEEPING_OPTIONS "")
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(LOCKSTEP_BOOKKEEPING_OPTIONS -mtune=skylake)
endif()
