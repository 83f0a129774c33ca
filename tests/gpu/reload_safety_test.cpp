// Reloads and preloads in the presence of running kernels and stale pointers.
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <iostream>
#include <thread>

#include "gpu/fixture.hpp"
#include "support/plugins.hpp"

namespace {

using cumod::Context;
using cumod::Image;

/// A new context, in which no earlier test has loaded a kernel or raised the stack size.
struct BusyContext {
  /// Starts a kernel that runs for one second, and returns an event that is recorded after it.
  cumod::Event start_long_kernel() const {
    write_late({.stream = busy_stream}, output, 1, 5 * long_microseconds);
    return context.record(busy_stream);
  }

  Context context = Context::create(0);
  cumod::Kernel write_late = context.load(test::get_module_path("features.fatbin")).kernel("write_late");
  cumod::Buffer<int> output = context.allocate<int>(1);
  cumod::Stream busy_stream = context.stream();
  cumod::Registry registry{cumod::RegistryOptions{.watch = false}};
};

TEST_CASE_FIXTURE(BusyContext, "after preload, look-ups and first launches do not wait for a running kernel" *
                                   skip_under_sanitizer()) {
  const auto make_version = [](int frame_size) {
    return Image::from_source(fmt::format(R"(
      __device__ int total;
      __global__ void small_stack() {{ total = 1; }}
      __global__ void large_stack(int index) {{
        volatile int frame[{0}];
        for (int element = 0; element < {0}; ++element) frame[element] = element;
        total += frame[index];
      }})",
                                          frame_size));
  };
  const cumod::Stream stream = context.stream();
  registry.add("plugin", make_version(1024));
  registry.preload(context, "plugin");
  for (const int frame_size : {1024, 2048}) {
    CAPTURE(frame_size);
    if (frame_size != 1024) {
      registry.add("plugin", make_version(frame_size));
      REQUIRE(registry.refresh().replaced.size() == 1);
    }
    CHECK(context.limit(cumod::Limit::stack_bytes) >= static_cast<std::size_t>(frame_size) * sizeof(int));
    const cumod::Event long_kernel = start_long_kernel();
    const auto total = registry.global<int>(context, "plugin", "total");
    const cumod::Kernel small_stack = registry.kernel(context, "plugin", "small_stack");
    const cumod::Kernel large_stack = registry.kernel(context, "plugin", "large_stack");
    CHECK_MESSAGE(!long_kernel.done(), "A look-up waited.");
    small_stack({.stream = stream});
    CHECK_MESSAGE(!long_kernel.done(), "The launch of small_stack waited.");
    large_stack({.stream = stream}, frame_size - 1);
    CHECK_MESSAGE(!long_kernel.done(), "The launch of large_stack waited.");
    CHECK(total.read(stream) == frame_size);
    context.synchronize();
  }
}

TEST_CASE_FIXTURE(BusyContext,
                  "try_refresh does not wait for a read through a handle in another context" * skip_under_sanitizer()) {
  registry.add("idle", test::make_counter_version(0));
  registry.preload(Gpu::get_shared_context(), "idle");
  registry.add("idle", test::make_counter_version(1));
  registry.add("busy", test::make_counter_version(0));
  const auto counter = registry.global<int>(context, "busy", "counter");
  counter.write(7, busy_stream);

  const cumod::Event long_kernel = start_long_kernel();
  auto blocked_read = std::async(std::launch::async, [&] { return counter.read(busy_stream); });
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  const cumod::Changes changes = registry.try_refresh();
  CHECK(blocked_read.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout);
  CHECK(blocked_read.get() == 7);
  CHECK(long_kernel.done());
  CHECK(changes.replaced.size() + registry.refresh().replaced.size() == 1);
}

TEST_CASE_FIXTURE(Gpu, "a write through a stale pointer does not reach a module that was loaded later") {
  const auto make_version = [](int number) {
    return Image::from_source(fmt::format(R"(
      __device__ int cells[256];
      __global__ void export_address(int** destination) {{ *destination = cells; cells[0] = {}; }})",
                                          number));
  };
  cumod::Registry registry({.watch = false});
  registry.add("owner", make_version(1));
  registry.add("writer", Image::from_source(R"(
      __device__ int* target;
      __global__ void overwrite(int** stored) { target[threadIdx.x] = -1; (*stored)[threadIdx.x] = -1; })"));
  const auto stored = allocate_zeros<CUdeviceptr>(1);
  registry.kernel(gpu, "owner", "export_address")({}, stored.address());
  const CUdeviceptr stale_address = stored.download().at(0);
  registry.global<CUdeviceptr>(gpu, "writer", "target").write(stale_address);

  registry.add("owner", make_version(2));
  CHECK(registry.refresh().replaced.at(0).stale_pointers == std::vector<cumod::StalePointer>{{"writer", "target", 1}});
  gpu.release_dropped();
  const Image later_image = make_version(3);
  std::vector<cumod::Global<int[]>> later_arrays(8);
  for (auto& cells : later_arrays) cells = gpu.load(later_image).global<int[]>("cells");

  registry.kernel(gpu, "writer", "overwrite")({.block = 256}, stored.address());
  for (const auto& cells : later_arrays) CHECK(cells.read() == std::vector<int>(256, 0));
  CHECK(registry.global<int[]>(gpu, "owner", "cells").read_at(0, 2) == std::vector{1, 0});
  CHECK(gpu.view<int>(stale_address, 256).download() == std::vector<int>(256, -1));
}

SCENARIO_BODY(fork_after_compiling_source) {
  cumod::compile(Image::from_source("__global__ void run() {}"), {90});
  const pid_t child = ::fork();
  if (child == 0) {
    test::print_error([] { Context::primary(0).synchronize(); });
    ::_exit(0);
  }
  ::waitpid(child, nullptr, 0);
}

TEST_CASE("a child that is forked after compiling source can use the GPU" * skip_under_sanitizer()) {
  CHECK_CONTAINS(test::run_in_new_process("fork_after_compiling_source", {"CUMOD_CACHE_MIB=0"}).output, "no error");
}

}  // namespace
