include(CMakePackageConfigHelpers)
set(package_directory "${CMAKE_INSTALL_LIBDIR}/cmake/cumod")

install(TARGETS cumod EXPORT cumod INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(TARGETS cumod_add_types EXPORT cumod DESTINATION "${CMAKE_INSTALL_LIBEXECDIR}")
install(DIRECTORY include/cumod "${CMAKE_CURRENT_BINARY_DIR}/include/cumod" TYPE INCLUDE)
install(FILES python/cumod_export.py DESTINATION "${CMAKE_INSTALL_DATADIR}/cumod")
install(EXPORT cumod NAMESPACE cumod:: FILE cumod-targets.cmake DESTINATION "${package_directory}")
write_basic_package_version_file(cumod-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/cumod-config.cmake cmake/cumod-dependencies.cmake cmake/cumod-add-module.cmake
              "${CMAKE_CURRENT_BINARY_DIR}/cumod-config-version.cmake" DESTINATION "${package_directory}")

# cumod's paths in the pkg-config file are relative to ${pcfiledir}, so the installation is relocatable.
file(RELATIVE_PATH relative_include_directory "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(JOIN CUDAToolkit_INCLUDE_DIRS " -I" cuda_include_directories)
if(BUILD_SHARED_LIBS)
  set(requires_suffix .private)
endif()
configure_file(cmake/cumod.pc.in cumod.pc @ONLY)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/cumod.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
