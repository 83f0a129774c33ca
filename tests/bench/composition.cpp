// Batches with concurrent branches, with library calls, and in short-lived streams.
#ifdef CUMOD_HAS_CUBLAS
#include <cublas_v2.h>
#endif

#include <thread>

#include "bench/chain.hpp"
#include "bench/driver_graph.hpp"

namespace bench {
namespace {

void compare_branches(const cumod::Context& gpu) {
  constexpr std::size_t branch_count = 16;
  int microseconds = 10;
  int value = 1;
  const cumod::Kernel kernel = gpu.load(test::get_module_path("features.fatbin")).kernel("write_late");
  const cumod::Stream stream = gpu.stream();
  const auto outputs = gpu.allocate<int>(branch_count);
  std::vector<cumod::Buffer<int>> slices(branch_count);
  for (std::size_t index = 0; index < branch_count; ++index) slices[index] = outputs.slice(index, 1);
  const DriverGraph linear_graph(stream.native(), [&] {
    for (const cumod::Buffer<int>& slice : slices) {
      CUdeviceptr address = slice.address();
      launch_function(kernel.native(), stream.native(), address, value, microseconds);
    }
  });
  cumod::Batch batch(gpu);
  const auto submit_branches = [&] {
    batch.run_concurrently(branch_count,
                           [&](std::size_t index) { batch.launch(kernel, {}, slices[index], 2, microseconds); });
    batch.submit(stream);
  };
  const auto make_variant = [&](const std::function<void()>& step, int expected) {
    return [&, step, expected] {
      const Time time = time_steps(20, stream.native(), step);
      require(outputs.download(stream) == std::vector(branch_count, expected), "the output of each kernel");
      return time;
    };
  };
  const auto times =
      measure_alternating(41, {make_variant([&] { linear_graph.launch(); }, 1), make_variant(submit_branches, 2)});
  report("16 independent kernels of 10 us", "a linear graph", times[0].done, times[1].done, {Target::faster, 4});
}

#ifdef CUMOD_HAS_CUBLAS
void compare_library_call(const cumod::Context& gpu) {
  constexpr int size = 32;
  Chain chain(gpu);
  Chain fixed_chain(gpu);  // Its graph repeats the same arguments, so its checksum is not followed.
  cublasHandle_t blas = nullptr;
  require(cublasCreate(&blas) == CUBLAS_STATUS_SUCCESS, "cublasCreate");
  const auto ones = gpu.upload(std::vector(size * size, 1.0F));
  const auto product = gpu.allocate<float>(ones.size());
  const auto multiply = [&, input = ones.data(), output = product.data()] {
    const float alpha = 1;
    const float beta = 0;
    require(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, size, size, size, &alpha, input, size, input, size, &beta,
                        output, size) == CUBLAS_STATUS_SUCCESS,
            "cublasSgemm");
  };
  const auto launch_step = [&](Chain& target) {
    for (std::size_t index = 0; index < 8; ++index) {
      if (index == 4) multiply();
      target.launch_with_driver(index);
    }
  };
  const cumod::Graph gemm = gpu.capture([&](CUstream stream) {
    cublasSetStream(blas, stream);
    multiply();
  });
  cublasSetStream(blas, fixed_chain.get_stream());
  const DriverGraph fixed_graph(fixed_chain.get_stream(), [&] { launch_step(fixed_chain); });
  cublasSetStream(blas, chain.get_stream());
  const auto submit_step = [&] {
    for (std::size_t index = 0; index < 8; ++index) {
      if (index == 4) chain.get_batch().launch(gemm);
      chain.record_in_batch(index);
    }
    chain.submit();
  };
  const auto make_variant = [&](const Chain& target, const std::function<void()>& step) {
    return [&, step] {
      product.fill(0);
      gpu.synchronize(nullptr);
      const Time time = time_steps(50, target.get_stream(), step);
      require(product.download() == std::vector(product.size(), float{size}), "the matrix product");
      return time;
    };
  };
  const auto times =
      measure_alternating(61, {make_variant(chain, submit_step), make_variant(chain, [&] { launch_step(chain); }),
                               make_variant(fixed_chain, [&] { fixed_graph.launch(); })});
  chain.verify();
  cublasDestroy(blas);
  const std::string work = "4 kernels, cuBLAS, 4 kernels";
  report(work, "launches", times[1].done, times[0].done, {Target::faster, 2.5});
  report(work, "a graph with fixed arguments", times[2].done, times[0].done, {Target::at_most, 1.1});
}
#else
void compare_library_call(const cumod::Context& /*gpu*/) { fmt::print("Skipped: the toolkit has no cuBLAS.\n"); }
#endif

void compare_short_lived_streams(const cumod::Context& gpu) {
  Chain chain(gpu);
  for (const int step_count : {1, 5, 8}) {
    const auto run_task = [&](bool is_batched) {
      const Stopwatch watch;
      std::jthread([&] {
        const auto scope = gpu.push_current();
        chain.set_stream(gpu.stream());
        if (is_batched) chain.get_batch() = cumod::Batch(gpu);
        for (int step = 0; step < step_count; ++step) {
          for (std::size_t index = 0; index < 16; ++index)
            is_batched ? chain.record_in_batch(index) : chain.launch_with_cumod(index);
          if (is_batched) chain.submit();
        }
        chain.get_stream_handle().synchronize();
      }).join();
      return Time{0, watch.get_microseconds()};
    };
    const auto times = measure_alternating(201, {[&] { return run_task(false); }, [&] { return run_task(true); }});
    chain.verify();
    report(fmt::format("A new thread and stream for {} x 16 kernels", step_count), "direct calls", times[0].done,
           times[1].done, {Target::at_most, 1.05});
  }
}

}  // namespace

void run_composition(const cumod::Context& gpu) {
  compare_branches(gpu);
  compare_library_call(gpu);
  compare_short_lived_streams(gpu);
}

}  // namespace bench
