lockstep_folder(apps USES zero LINKS yaml-cpp::yaml-cpp nlohmann_json::nlohmann_json
                EXCLUDE "^command/")
set_property(SOURCE version.cpp PROPERTY COMPILE_DEFINITIONS LOCKSTEP_VERSION="${PROJECT_VERSION}")
target_link_options(lockstep PRIVATE LINKER:--build-id=sha1)

# The page of `compare --html`, as a string literal.
file(READ compare/page.html page)
file(CONFIGURE OUTPUT page.inc CONTENT "R\"page(@page@)page\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS compare/page.html)
set_property(SOURCE compare/html_page.cpp PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB sources CONFIGURE_DEPENDS command/*.cpp)
add_executable(lockstep_command ${sources})
set_target_properties(lockstep_command PROPERTIES OUTPUT_NAME lockstep)
target_include_directories(lockstep_command PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(lockstep_command PRIVATE lockstep fmt::fmt CLI11::CLI11)
# Parsing a command line takes no time, but optimising CLI11 does.
set_property(SOURCE command/main.cpp PROPERTY COMPILE_OPTIONS -O0)
