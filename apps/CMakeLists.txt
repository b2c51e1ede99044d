lockstep_folder(apps USES zero models
                ROOMS config deepspeed settings train text objectives compare verify doctor command .
                LINKS yaml-cpp::yaml-cpp nlohmann_json::nlohmann_json CLI11::CLI11
                      PkgConfig::pcre2 PkgConfig::utf8proc PkgConfig::xxhash
                EXCLUDE "^main")
set_property(SOURCE version.cpp PROPERTY COMPILE_DEFINITIONS LOCKSTEP_VERSION="${PROJECT_VERSION}")
target_link_options(lockstep PRIVATE LINKER:--build-id=sha1)
if(LOCKSTEP_SANITIZE MATCHES thread)  # it has no threads of its own
  set_target_properties(lockstep_apps PROPERTIES LOCKSTEP_UNINSTRUMENTED ON)
endif()

# The page of `compare --html`, as a string literal.
file(READ compare/page.html page)
file(CONFIGURE OUTPUT page.inc CONTENT "R\"page(@page@)page\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS compare/page.html)
set_property(SOURCE compare/html_page.cpp PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})

# Parsing a command line takes no time, but optimising CLI11 does. Hidden, it cannot clash with a
# user's own copy.
set_property(SOURCE command/command_line.cpp PROPERTY COMPILE_OPTIONS -O0 -fvisibility=hidden)

add_executable(lockstep_command main.cpp)
set_target_properties(lockstep_command PROPERTIES OUTPUT_NAME lockstep)
target_link_libraries(lockstep_command PRIVATE lockstep)
