include(cmake/cumod-add-module.cmake)

# Linkers accept none of the default cubins for these architectures, and PTX would lose the register cap.
execute_process(COMMAND "${CUDAToolkit_NVCC_EXECUTABLE}" --list-gpu-code OUTPUT_VARIABLE supported_architectures)
string(REGEX MATCHALL "sm_(87|88|101|103)" wrapper_targets "${supported_architectures}")
list(TRANSFORM wrapper_targets PREPEND "-gencode=arch=compute_75,code=")
# A kernel cannot call a function that needs more registers than its own cap, which is never below 24.
cumod_add_module(cumod_launch_wrappers SOURCES device/launch_wrappers.cu RELOCATABLE EMBED NO_TYPES
                 OPTIONS --threads=0 --maxrregcount=24 --expt-relaxed-constexpr ${wrapper_targets})
cumod_add_module(cumod_transfer SOURCES device/transfer.cu EMBED NO_TYPES OPTIONS --threads=0)

configure_file(cmake/version.hpp.in include/cumod/version.hpp)
set(cumod_public_includes "${CMAKE_CURRENT_SOURCE_DIR}/include" "${CMAKE_CURRENT_BINARY_DIR}/include")
set(cumod_private_libraries spdlog::spdlog OpenSSL::Crypto PkgConfig::cumod_compression Threads::Threads ${CMAKE_DL_LIBS})

add_library(cumod)
add_library(cumod::cumod ALIAS cumod)
set_target_properties(cumod PROPERTIES LINKER_LANGUAGE CXX POSITION_INDEPENDENT_CODE ON VERSION ${PROJECT_VERSION}
                                       SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_compile_features(cumod PUBLIC cxx_std_20)
target_include_directories(cumod PUBLIC "$<BUILD_INTERFACE:${cumod_public_includes}>")
target_link_libraries(cumod
  PUBLIC CUDA::toolkit
  PRIVATE ${cumod_private_libraries} $<BUILD_INTERFACE:cumod_launch_wrappers> $<BUILD_INTERFACE:cumod_transfer>)
add_subdirectory(src)

include(GNUInstallDirs)
# The build step of cumod_add_module. Unlike the tool, it needs no further package.
add_executable(cumod_add_types cmake/add_types.cpp)
add_executable(cumod::add_types ALIAS cumod_add_types)
file(RELATIVE_PATH to_library "${CMAKE_INSTALL_FULL_LIBEXECDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(cumod_add_types PROPERTIES OUTPUT_NAME cumod-add-types EXPORT_NAME add_types INSTALL_RPATH "$ORIGIN/${to_library}")
target_compile_options(cumod_add_types PRIVATE ${cumod_warnings})
target_link_libraries(cumod_add_types PRIVATE cumod::cumod)

if(CUMOD_BUILD_TOOL)
  add_subdirectory(cli)
endif()
if(CUMOD_INSTALL)
  include(cmake/install.cmake)
endif()
