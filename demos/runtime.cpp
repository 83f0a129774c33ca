// Shares the primary context, a stream and device memory between cumod, the CUDA runtime and cuBLAS, and records cumod
// and cuBLAS calls in one CUDA graph by stream capture.
#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <iostream>

#include <cumod/cumod.hpp>

template <class Status>
void check_status(Status status) {
  if (status != Status{}) throw std::runtime_error("A CUDA call failed with status " + std::to_string(status) + ".");
}

int main() try {
  constexpr int count = 1024;
  const float scale_factor = 2;
  cudaStream_t stream = nullptr;
  float* values = nullptr;
  cublasHandle_t blas = nullptr;
  check_status(cudaStreamCreate(&stream));
  check_status(cudaMalloc(&values, count * sizeof(float)));
  check_status(cublasCreate(&blas));
  check_status(cublasSetStream(blas, stream));
  cumod::Context::primary(0).view(values, count).fill(1, stream);

  cudaGraph_t graph = nullptr;
  check_status(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  {
    const cumod::Module module = cumod::Context::primary(0).load("offset.fatbin");
    module.global<float>("amount").write(3, stream);
    module.kernel("offset")({.grid = count / 256, .block = 256, .stream = stream}, values, count);
  }  // The graph retains the module and the written value.
  check_status(cublasSscal(blas, count, &scale_factor, values, 1));
  check_status(cudaStreamEndCapture(stream, &graph));

  cudaGraphExec_t graph_exec = nullptr;
  check_status(cudaGraphInstantiate(&graph_exec, graph));
  for (int replay = 0; replay < 2; ++replay) check_status(cudaGraphLaunch(graph_exec, stream));
  float sum = 0;
  check_status(cublasSasum(blas, count, values, 1, &sum));
  std::cout << "Two replays of x = 2 (x + 3) turned 1 into " << sum / count << ".\n";

  check_status(cudaGraphExecDestroy(graph_exec));
  check_status(cudaGraphDestroy(graph));
  check_status(cublasDestroy(blas));
  check_status(cudaFree(values));
  check_status(cudaStreamDestroy(stream));
  return sum == 22 * count ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
