set(baseline "${CMAKE_CURRENT_BINARY_DIR}/runtime_baseline.o")
add_custom_command(OUTPUT "${baseline}" DEPENDS runtime_baseline.cu DEPFILE "${baseline}.d" VERBATIM
                   COMMAND "${CUDAToolkit_NVCC_EXECUTABLE}" -O2 -gencode=arch=compute_75,code=compute_75
                           -gencode=arch=compute_90,code=sm_90 -c "${CMAKE_CURRENT_SOURCE_DIR}/runtime_baseline.cu"
                           -o "${baseline}" -MD -MF "${baseline}.d")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(benchmark ${sources} "${baseline}")
set_target_properties(benchmark PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(benchmark PRIVATE test_support CUDA::cuda_driver CUDA::cudart_static)
add_dependencies(benchmark test_modules conjugate_gradient)
if(TARGET CUDA::cublas)
  target_compile_definitions(benchmark PRIVATE CUMOD_HAS_CUBLAS)
  target_link_libraries(benchmark PRIVATE CUDA::cublas)
endif()

# A separate program, because it must start without libcuda.so.1.
add_executable(compiler_benchmark compiler/main.cpp measure.cpp)
set_target_properties(compiler_benchmark PROPERTIES UNITY_BUILD ON)
target_link_libraries(compiler_benchmark PRIVATE test_support)
if(NOT CUMOD_TEST_MODULE_DIRECTORY)
  add_dependencies(compiler_benchmark test_modules)
endif()
