find_package(doctest REQUIRED)
find_package(nlohmann_json REQUIRED)
add_compile_options(${cumod_warnings})
if(CUMOD_SANITIZE)
  add_compile_definitions(CUMOD_SANITIZED)
endif()

find_program(CUMOD_PTXAS ptxas HINTS "${CUDAToolkit_BIN_DIR}" REQUIRED)
cmake_path(GET CUMOD_PTXAS PARENT_PATH toolkit_bin)

set(CUMOD_TEST_MODULE_DIRECTORY "" CACHE PATH "The modules/tests of another build directory, to use instead of building them")
set(module_directory "${PROJECT_BINARY_DIR}/modules/tests")
if(CUMOD_TEST_MODULE_DIRECTORY)
  set(module_directory "${CUMOD_TEST_MODULE_DIRECTORY}")
endif()

add_library(dlopen_client MODULE support/dlopen_client.cpp)
target_link_libraries(dlopen_client PRIVATE cumod::cumod)

add_library(test_support STATIC support/stress.cpp support/tools.cpp)
set_target_properties(test_support PROPERTIES UNITY_BUILD ON)
target_include_directories(test_support PUBLIC . ../lib ../lib/src)
target_compile_definitions(test_support
  PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS CUMOD_TOOL="$<TARGET_FILE:cumod_tool>" CUMOD_DLOPEN_CLIENT="$<TARGET_FILE:dlopen_client>"
         CUMOD_DRIVER_STUB="${CUDA_cuda_driver_LIBRARY}" CUMOD_TOOLKIT_BIN="${toolkit_bin}"
         CUMOD_MODULE_SOURCES="${PROJECT_SOURCE_DIR}/modules/tests" CUMOD_TOOLKIT_LIB="${CUDAToolkit_LIBRARY_DIR}"
  PRIVATE CUMOD_BUILT_MODULES="${module_directory}" CUMOD_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_link_libraries(test_support PUBLIC cumod::cumod doctest::doctest spdlog::spdlog)

# The sources that match one directory pattern in ARGN are compiled as one translation unit.
function(add_suite name needs_gpu)
  add_executable(${name} support/main.cpp)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(pattern IN LISTS ARGN)
    file(GLOB sources CONFIGURE_DEPENDS ${pattern}/*.cpp)
    string(MAKE_C_IDENTIFIER ${pattern} group)
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
    target_sources(${name} PRIVATE ${sources})
  endforeach()
  target_compile_definitions(${name} PRIVATE CUMOD_NEEDS_GPU=${needs_gpu})
  target_compile_options(${name} PRIVATE -O0)  # Optimised tests take three times as long to build.
  target_link_libraries(${name} PRIVATE test_support)
  add_dependencies(${name} cumod_tool dlopen_client)
  if(NOT CUMOD_TEST_MODULE_DIRECTORY)
    add_dependencies(${name} test_modules)
  endif()
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1500)
endfunction()

# The unit tests are linked with a libcuda.so.1 of their own, which replaces the real one in their process.
add_library(fake_cuda SHARED fake_driver/library.cpp)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY fake_driver)
target_link_libraries(fake_cuda PRIVATE CUDA::toolkit)

add_suite(unit_tests false unit/[a-i]* unit/[j-z]* common process fake_driver)
target_link_libraries(unit_tests PRIVATE fake_cuda nlohmann_json::nlohmann_json)
target_link_options(unit_tests PRIVATE LINKER:--no-as-needed,--disable-new-dtags)

add_library(nvtx_printer MODULE support/nvtx_printer.cpp)
target_link_libraries(nvtx_printer PRIVATE CUDA::toolkit)
target_compile_definitions(unit_tests PRIVATE CUMOD_NVTX_PRINTER="$<TARGET_FILE:nvtx_printer>")
add_dependencies(unit_tests nvtx_printer)

add_suite(gpu_tests true gpu common process)
target_compile_definitions(gpu_tests PRIVATE CUMOD_FILTERS_DEMO="$<TARGET_FILE:demo_filters>")
add_dependencies(gpu_tests demo_filters)

if(TARGET CUDA::cublas)
  add_suite(runtime_tests true runtime)
  target_link_libraries(runtime_tests PRIVATE CUDA::cudart_static CUDA::cublas)
endif()

add_suite(triton_tests true triton)

add_suite(package_tests false package)
target_compile_definitions(package_tests PRIVATE CUMOD_SOURCE="${PROJECT_SOURCE_DIR}" CUMOD_BUILD="${PROJECT_BINARY_DIR}"
                                                 CUMOD_CMAKE="${CMAKE_COMMAND}" CUMOD_CXX="${CMAKE_CXX_COMPILER}")

add_subdirectory(bench)
add_subdirectory(docs)
if(cumod_fuzzing)
  add_subdirectory(fuzz)
endif()
