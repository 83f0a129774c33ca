# A consumer project. It fetches cumod from CUMOD_URL if that is set, and otherwise finds the installed package.
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)

if(CUMOD_URL)
  include(FetchContent)
  FetchContent_Declare(cumod GIT_REPOSITORY "${CUMOD_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(cumod)
else()
  find_package(cumod 0.1 REQUIRED)
endif()

cumod_add_module(embedded_kernels SOURCES kernels.cu ARCHITECTURES 75 90 EMBED)
cumod_add_module(external_kernels SOURCES kernels.cu ARCHITECTURES 90 FORMAT cubin)
add_executable(app main.cpp)
target_compile_definitions(app PRIVATE EMBEDDED)
target_link_libraries(app PRIVATE cumod::cumod embedded_kernels)
