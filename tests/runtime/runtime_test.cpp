// Interoperability with the CUDA runtime and cuBLAS, including stream capture.
#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <iostream>

#include "gpu/fixture.hpp"
#include "support/plugins.hpp"

namespace {

struct RuntimeFixture {
  RuntimeFixture() { REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess); }
  RuntimeFixture(const RuntimeFixture&) = delete;
  RuntimeFixture& operator=(const RuntimeFixture&) = delete;
  ~RuntimeFixture() {
    if (graph_exec != nullptr) cudaGraphExecDestroy(graph_exec);
    cudaStreamDestroy(stream);
  }

  void end_capture() {
    cudaGraph_t graph = nullptr;
    REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
    if (graph_exec != nullptr) cudaGraphExecDestroy(graph_exec);
    REQUIRE(cudaGraphInstantiate(&graph_exec, graph) == cudaSuccess);
    cudaGraphDestroy(graph);
  }
  void replay() const {
    REQUIRE(cudaGraphLaunch(graph_exec, stream) == cudaSuccess);
    REQUIRE(cudaStreamSynchronize(stream) == cudaSuccess);
  }

  cumod::Context gpu = Gpu::get_shared_context();
  cudaStream_t stream = nullptr;
  cudaGraphExec_t graph_exec = nullptr;
};

TEST_CASE_FIXTURE(RuntimeFixture, "cumod shares streams and device memory with the CUDA runtime and cuBLAS") {
  cublasHandle_t blas = nullptr;
  float* runtime_memory = nullptr;
  REQUIRE(cublasCreate(&blas) == CUBLAS_STATUS_SUCCESS);
  REQUIRE(cudaMalloc(&runtime_memory, 3 * sizeof(float)) == cudaSuccess);
  const cumod::Kernel saxpy = gpu.load(test::get_module_path("basics.fatbin")).kernel("saxpy");
  const cumod::Stream cumod_stream = gpu.stream();
  for (cudaStream_t shared_stream : {stream, cumod_stream.native(), cudaStreamPerThread, cudaStreamLegacy}) {
    const auto buffer = gpu.upload(std::array{1.0F, 2.0F, 3.0F}, shared_stream);
    cudaMemsetAsync(runtime_memory, 0, 3 * sizeof(float), shared_stream);
    saxpy({.block = 3, .stream = shared_stream}, 2.0F, buffer, runtime_memory, 3);
    cublasSetStream(blas, shared_stream);
    const float alpha = 10;
    cublasSaxpy(blas, 3, &alpha, runtime_memory, 1, buffer.data(), 1);
    CHECK(buffer.download(shared_stream) == std::vector{21.0F, 42.0F, 63.0F});
  }
  cudaFree(runtime_memory);
  cublasDestroy(blas);
}

TEST_CASE_FIXTURE(RuntimeFixture, "a captured cuBLAS call runs in a loop of a batch") {
  cublasHandle_t blas = nullptr;
  REQUIRE(cublasCreate(&blas) == CUBLAS_STATUS_SUCCESS);
  const auto values = gpu.upload(std::array{1.0F, 2.0F});
  const cumod::Graph doubling = gpu.capture([&](CUstream capturing) {
    const float alpha = 2;
    cublasSetStream(blas, capturing);
    CHECK(cublasSscal(blas, 2, &alpha, values.data(), 1) == CUBLAS_STATUS_SUCCESS);
  });
  const std::uint64_t failure_count = gpu.get_statistics().graph_failure_count;
  cumod::Batch batch(gpu);
  batch.repeat_while(gpu.upload(std::array{1}), 3, [&] { batch.launch(doubling); });
  batch.submit();
  CHECK(values.download() == std::vector{8.0F, 16.0F});
  CHECK(gpu.get_statistics().graph_failure_count == failure_count);
  CHECK_ERROR(gpu.capture([](CUstream capturing) { cudaStreamSynchronize(capturing); }), capture, "invalidated");
  cudaGetLastError();
  cublasDestroy(blas);
}

TEST_CASE_FIXTURE(RuntimeFixture, "a captured graph retains its modules, buffers and written values") {
  const auto out = gpu.upload(std::array{0.0F, 0.0F});
  gpu.synchronize();
  for (const bool is_batched : {false, true}) {
    REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
    {
      const cumod::Module basics = gpu.load(test::get_module_path("basics.fatbin"));
      const auto scratch = gpu.allocate<float>(1 << 17);
      std::vector<float> values(scratch.size(), 4);
      cumod::Batch batch(gpu);
      if (is_batched) {
        batch.write(basics.global<float[]>("weights"), std::vector(9, 2.0F));
        batch.write(scratch, values);
        batch.launch(basics.kernel("apply_weights"), {}, scratch);
        batch.launch(basics.kernel("saxpy"), {.block = 2}, 1.0F, scratch, out, 2);
        batch.submit(stream);
      } else {
        basics.global<float[]>("weights").write(std::vector(9, 2.0F), stream);
        scratch.write(values, stream);
        basics.kernel("apply_weights")({.stream = stream}, scratch);
        basics.kernel("saxpy")({.block = 2, .stream = stream}, 1.0F, scratch, out, 2);
      }
      std::ranges::fill(values, -1);
    }
    end_capture();
    gpu.synchronize();
    gpu.allocate<float>(1 << 17).fill(-1, stream);  // Would overwrite `scratch` if it had been released.
    replay();
    replay();
  }
  CHECK(out.download() == std::vector{72.0F, 16.0F});
}

TEST_CASE_FIXTURE(RuntimeFixture, "cumod calls leave a stream capture valid in every capture mode") {
  const cumod::Module basics = gpu.load(test::get_module_path("basics.fatbin"));
  const auto counter = basics.global<int>("counter");
  const cumod::Stream other = gpu.stream();
  int expected = 7;
  for (const auto mode :
       {cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeRelaxed}) {
    REQUIRE(cudaStreamBeginCapture(stream, mode) == cudaSuccess);
    const auto require_active_capture = [&](const char* operation) {
      cudaStreamCaptureStatus status{};
      cudaStreamIsCapturing(stream, &status);
      REQUIRE_MESSAGE(status == cudaStreamCaptureStatusActive, std::string(operation));
    };
    basics.kernel("add")({.stream = stream}, 1);
    CHECK_ERROR(counter.read(stream), capture, "captured");
    CHECK_ERROR(gpu.synchronize(stream), capture, "captured");
    require_active_capture("rejected synchronizations");
    CHECK(counter.read(other) == expected);
    CHECK(counter.read() == expected++);
    require_active_capture("reads");
    gpu.load(test::get_module_path("dynamic_parallelism.fatbin"));
    gpu.upload(std::vector(1 << 20, 1), other);
    gpu.texture(std::array{1.0F}, 1, 1);
    gpu.stream().record().synchronize();
    gpu.release_dropped();
    gpu.free_memory_bytes();
    require_active_capture("loads, allocations and releases");
    cumod::Batch batch(gpu);
    for (int repeat = 0; repeat < 40; ++repeat) {
      batch.write(basics.global<int>("bias"), repeat);
      const auto pending = batch.read(basics.global<int>("bias"));
      batch.submit(other);
      CHECK(pending.get() == repeat);
    }
    require_active_capture("batches");
    cumod::Registry plugins;
    plugins.add("plugin", test::make_counter_version(0));
    plugins.kernel(gpu, "plugin", "bump")({.stream = other});
    plugins.add("plugin", test::make_counter_version(1));
    CHECK(plugins.refresh().replaced.size() == 1);
    require_active_capture("a reload");
    end_capture();
    replay();
  }
  CHECK(counter.read() == 10);
}

TEST_CASE_FIXTURE(RuntimeFixture, "a graph retains a buffer allocated during capture and used only by runtime calls") {
  const auto out = gpu.allocate_pinned<int>(1);
  for (const auto mode : {cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal}) {
    out[0] = 0;
    REQUIRE(cudaStreamBeginCapture(stream, mode) == cudaSuccess);
    {
      const auto temporary = gpu.allocate<int>(1 << 20, stream);
      cudaMemsetAsync(temporary.data(), 1, sizeof(int), stream);
      cudaMemcpyAsync(out.data(), temporary.data(), sizeof(int), cudaMemcpyDeviceToHost, stream);
    }
    // Exceeds the threshold for exposed memory, so only the detected capture prevents cuCtxRecordEvent.
    for (int index = 0; index < 4; ++index) gpu.allocate<char>(100 << 20).data();
    gpu.release_dropped();
    CHECK_ERROR(gpu.synchronize(), capture, "being captured");
    end_capture();
    gpu.release_dropped();
    const auto other = gpu.upload(std::vector(1 << 20, 7));
    replay();
    CHECK(out[0] == 0x01010101);
    CHECK(other.read_at(0, 1)[0] == 7);
  }
}

TEST_CASE_FIXTURE(RuntimeFixture, "releases and try_refresh leave an undetected stream capture valid") {
  const RuntimeFixture other;
  const cumod::Context partition = cumod::Context::partition(0, 2)[0];
  cumod::Registry plugins;
  plugins.add("plugin", test::make_counter_version(0));
  plugins.kernel(gpu, "plugin", "bump")({.stream = other.stream});
  plugins.add("plugin", test::make_counter_version(1));
  gpu.synchronize();
  gpu.release_dropped();
  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  for (std::size_t index = 1; index <= 4; ++index) {
    gpu.allocate<char>(index * (100 << 20)).fill(1, other.stream);
    partition.allocate<char>(index << 20).fill(1);
  }
  gpu.release_dropped();
  CHECK(test::wait_until([&] { return plugins.try_refresh().replaced.size() == 1; }));
  end_capture();
}

SCENARIO_BODY(captured_parents) {
  const cumod::Context gpu = cumod::Context::primary(0);
  const cumod::Stream stream = gpu.stream();
  for (const char* file : {"dynamic_parallelism.fatbin", "dynamic_parallelism_linked.fatbin"}) {
    const cumod::Module module = gpu.load(test::get_module_path(file));
    const cumod::Kernel parent = module.kernel("each_launches");
    const auto child_count = module.global<unsigned>("child_run_count");
    const auto replay = [&](cudaGraphExec_t graph_exec, unsigned replay_count) {
      child_count.write(0, stream);
      for (unsigned index = 0; index < replay_count; ++index) cudaGraphLaunch(graph_exec, stream.native());
      std::cout << child_count.read(stream) / replay_count << ' ' << std::flush;
    };
    const auto capture_graph = [&](int block_count) {
      cudaGraph_t graph = nullptr;
      cudaGraphExec_t graph_exec = nullptr;
      cudaStreamBeginCapture(stream.native(), cudaStreamCaptureModeGlobal);
      parent({.grid = block_count, .block = 128, .stream = stream});
      cumod::Batch batch(gpu);
      batch.launch(parent, {.block = 128});
      batch.submit(stream);
      cudaStreamEndCapture(stream.native(), &graph);
      cudaGraphInstantiate(&graph_exec, graph);
      return graph_exec;
    };
    cudaGraphExec_t small_graph = capture_graph(1);
    replay(small_graph, 50);
    replay(capture_graph(64), 2);  // For the first file, this raises the pending launch limit.
    replay(small_graph, 50);
  }
}

TEST_CASE("every replay of a graph that ends in a parent kernel runs all child kernels") {
  CHECK(test::run_in_new_process("captured_parents").output == "256 8320 256 256 8320 256 ");
}

SCENARIO_BODY(device_reset) {
  const cumod::Context gpu = cumod::Context::primary(0);
  const auto buffer = gpu.upload(std::array{1});
  const cumod::Kernel add = gpu.load(test::get_module_path("basics.fatbin")).kernel("add");
  const cumod::Stream stream = gpu.stream();
  const auto large = gpu.allocate<char>(1 << 30);
  const std::size_t free_bytes = gpu.free_memory_bytes();
  cudaFree(nullptr);
  cudaDeviceReset();
  test::print_error([&] { add({.stream = stream}, 1); });
  cudaFree(nullptr);
  test::print_error([&] { buffer.download(); });
  std::cout << "Value after reset: " << cumod::Context::primary(0).upload(std::array{5}).download()[0] << '\n';
  std::cout << "Memory was freed: " << (cumod::Context::primary(0).free_memory_bytes() > free_bytes + (900 << 20))
            << '\n';
}

TEST_CASE("cudaDeviceReset invalidates existing handles but not Context::primary" * skip_under_sanitizer()) {
  const test::ProcessResult result = test::run_in_new_process("device_reset");
  CHECK(result.status == 0);
  CHECK_MESSAGE(test::count_occurrences(result.output, "other code reset it") == 2, result.output);
  CHECK_CONTAINS(result.output, "Value after reset: 5");
  CHECK_CONTAINS(result.output, "Memory was freed: 1");
}

}  // namespace
