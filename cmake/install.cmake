# What `cmake --install` and CPack deliver. All of it finds the rest by relative paths.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME core)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)

file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(lockstep_command PROPERTIES INSTALL_RPATH "$ORIGIN/${to_libraries}")
install(TARGETS lockstep_command)
install(TARGETS lockstep EXPORT lockstep INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

# The library loads its modules from its own folder. CUDA's is a package apart, since it needs
# NVIDIA's libraries.
function(lockstep_install_module target component)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN" INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT ${component})
  endif()
endfunction()
lockstep_install_module(lockstep_mpi core)
lockstep_install_module(lockstep_cuda cuda)
install(FILES ${PROJECT_BINARY_DIR}/cudnn-frontend/LICENSE.cudnn-frontend OPTIONAL
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/lockstep COMPONENT cuda)
lockstep_install_module(lockstep_parquet parquet)
if(LOCKSTEP_ARROW_LIBRARIES)  # in a folder of their own, apart from any other copy
  set_target_properties(lockstep_parquet
    PROPERTIES INSTALL_RPATH "$ORIGIN/lockstep" INSTALL_RPATH_USE_LINK_PATH OFF)
  install(FILES ${LOCKSTEP_ARROW_LIBRARIES} ${LOCKSTEP_ARROW_LICENSES}
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/lockstep COMPONENT parquet)
endif()

install(DIRECTORY include/ ${PROJECT_BINARY_DIR}/include/ TYPE INCLUDE)
install(DIRECTORY docs configs examples TYPE DOC REGEX "Doxyfile|\\.dox$" EXCLUDE)
install(FILES README.md TYPE DOC)
install(FILES apps/command/completion.bash RENAME lockstep
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)

install(EXPORT lockstep NAMESPACE lockstep:: FILE lockstep-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(lockstep-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/lockstep-config-version.cmake DESTINATION ${package_dir})

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The Lockstep project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Trains neural networks, with the same bits under every layout")
set(CPACK_PACKAGE_DESCRIPTION "Tensors, autograd and ZeRO in C++20: the command, library and headers.")
set(CPACK_PACKAGE_FILE_NAME lockstep-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_CORE_PACKAGE_NAME lockstep)
set(CPACK_DEBIAN_CORE_PACKAGE_SHLIBDEPS ON)
if(TARGET lockstep_mpi)
  set(CPACK_DEBIAN_CORE_PACKAGE_RECOMMENDS mpi-default-bin)
endif()
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "lockstep (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_CUDA_DESCRIPTION "The CUDA back end. It needs the CUDA Toolkit, cuDNN and NCCL.")
set(CPACK_DEBIAN_PARQUET_PACKAGE_DEPENDS "lockstep (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_PARQUET_DESCRIPTION "The module that reads Parquet files, with Apache Arrow.")
include(CPack)
