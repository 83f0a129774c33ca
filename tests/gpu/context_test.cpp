#include <malloc.h>

#include <future>
#include <iostream>

#include "gpu/fixture.hpp"

namespace {

using cumod::Context;

/// Returns the primary context `gpu`, a created context, a green context and a borrowed context.
std::vector<Context> create_context_of_each_kind(const Context& gpu) {
  return {gpu, Context::create(0), Context::partition(0, 4)[1], Context::borrow(gpu.native())};
}

TEST_CASE_FIXTURE(Gpu, "calls on any kind of context neither need nor change the current context") {
  const Context unrelated_context = Context::create(0);
  for (const Context& context : create_context_of_each_kind(gpu)) {
    CAPTURE(context.name());
    const auto run_workload = [&] {
      const cumod::Module module = context.load(test::get_module_path("basics.fatbin"));
      module.kernel("add")({.block = 3, .stream = context.stream()}, 1);
      const int counter = module.global<int>("counter").read();
      context.synchronize();
      CUcontext current = nullptr;
      DRIVER(cuCtxGetCurrent)(&current);
      return std::pair(counter, current);
    };
    CHECK(std::async(std::launch::async, run_workload).get() == std::pair(10, CUcontext()));
    const auto current = unrelated_context.push_current();
    CHECK(run_workload() == std::pair(10, unrelated_context.native()));
  }
}

TEST_CASE_FIXTURE(Gpu, "the legacy default stream synchronizes with blocking streams in any kind of context") {
  for (const Context& context : create_context_of_each_kind(gpu)) {
    CAPTURE(context.name());
    const cumod::Module module = context.load(test::get_module_path("features.fatbin"));
    const auto first = context.upload(std::array{0});
    const auto second = context.upload(std::array{0});
    const cumod::Stream stream = context.stream();
    module.kernel("write_late")({.stream = stream}, first, 1, 20'000);
    CHECK(first.download()[0] == 1);
    module.kernel("write_late")({}, first, 2, 20'000);
    module.kernel("copy_word")({.stream = stream}, second, first);
    CHECK(second.download(stream)[0] == 2);
    module.kernel("write_late")({.stream = context.stream()}, first, 3, 20'000);
    module.kernel("copy_word")({}, second, first);
    CHECK(second.download()[0] == 3);
  }
}

/// Runs in a new process, because green contexts get two shared SMs once a module with dynamic parallelism is loaded.
SCENARIO_BODY(green_context_sm_usage) {
  std::vector<int> context_count_per_sm(1024);
  for (const Context& green_context : Context::partition(0, 4)) {
    const cumod::Kernel mark =
        green_context.load(test::get_module_path("features.fatbin")).kernel("mark_multiprocessor");
    const auto sm_flags = green_context.upload(std::vector<int>(context_count_per_sm.size()));
    mark({.grid = 1000, .block = 1024}, sm_flags);
    cumod::Batch batch(green_context);
    for (const cumod::Stream& stream : {cumod::Stream(), green_context.stream()}) {
      for (int step = 0; step < 10; ++step) {
        for (int index = 0; index < 8; ++index) batch.launch(mark, {.grid = 300 + step, .block = 1024}, sm_flags);
        batch.submit(stream);
      }
    }
    const std::vector<int> host_sm_flags = sm_flags.download();
    std::cout << std::ranges::count(host_sm_flags, 1) - green_context.multiprocessors() << " extra SMs, ";
    std::ranges::transform(context_count_per_sm, host_sm_flags, context_count_per_sm.begin(), std::plus());
  }
  std::cout << std::ranges::max(context_count_per_sm) << " context per SM";
}

TEST_CASE("direct and batched launches in a green context run only on its SMs" * skip_under_sanitizer()) {
  CHECK(test::run_in_new_process("green_context_sm_usage").output ==
        "0 extra SMs, 0 extra SMs, 0 extra SMs, 0 extra SMs, 1 context per SM");
}

TEST_CASE_FIXTURE(Gpu, "copies and events order work between contexts") {
  for (const Context& other : {Context::create(0), Context::partition(0, 2)[0]}) {
    CAPTURE(other.name());
    const cumod::Module remote = other.load(test::get_module_path("features.fatbin"));
    const auto source = allocate_zeros<int>(1);
    const auto destination = remote.global<int>("constant_value");
    const cumod::Kernel write_late = features.kernel("write_late");
    write_late({}, source, 1, 20'000);
    cumod::copy(destination, source);
    source.fill(-1);
    CHECK(destination.read() == 1);

    const cumod::Stream local_stream = gpu.stream();
    write_late({.stream = local_stream}, source, 2, 20'000);
    cumod::copy(destination, source, local_stream);
    local_stream.synchronize();
    CHECK(destination.read() == 2);

    const cumod::Stream remote_stream = other.stream();
    write_late({.stream = local_stream}, source, 3, 20'000);
    remote_stream.wait(local_stream.record());
    cumod::copy(remote.global<int>("late_value"), features.global<int>("late_value"), remote_stream);
    CHECK(remote.global<int>("late_value").read(remote_stream) == 3);
  }
}

TEST_CASE_FIXTURE(Gpu,
                  "launches and reads accept the application's streams and device pointers" * skip_under_sanitizer()) {
  const auto current = gpu.push_current();
  CUstream native_stream = nullptr;
  CUdeviceptr memory = 0;
  DRIVER(cuStreamCreate)(&native_stream, CU_STREAM_NON_BLOCKING);
  DRIVER(cuMemAlloc)(&memory, sizeof(int));
  int value = 0;
  for (CUstream stream : {native_stream, CU_STREAM_PER_THREAD, CU_STREAM_LEGACY}) {
    features.kernel("write_late")({.stream = stream}, memory, ++value, 1000);
    CHECK(gpu.view<int>(memory, 1).download(stream)[0] == value);
  }
  DRIVER(cuMemFree)(memory);
  DRIVER(cuStreamDestroy)(native_stream);
}

TEST_CASE_FIXTURE(Gpu, "a second context on the same GPU shares neither streams nor memory" * skip_under_sanitizer()) {
  const auto current = gpu.push_current();
  const Context other = Context::create(0);
  const cumod::Stream other_stream = other.stream();
  CHECK_ERROR(basics.kernel("add")({.stream = other_stream.native()}, 1), wrong_context, "another context");
  CHECK_ERROR(gpu.enable_peer_access(other), unsupported, "one GPU");
}

TEST_CASE_FIXTURE(Gpu, "a kernel reads the memory of a peer GPU" *
                           doctest::skip(needs_sm(0).data || Context::device_count() < 2)) {
  const Context other = Context::primary(1);
  gpu.enable_peer_access(other);
  const auto remote = other.upload(std::array{5});
  other.synchronize();
  const auto out = allocate_zeros<int>(1);
  features.kernel("copy_word")({}, out, remote);
  CHECK(out.download()[0] == 5);
}

TEST_CASE_FIXTURE(Gpu, "the release of a module and a buffer is deferred without blocking" * skip_under_sanitizer()) {
  for (const Context& context : create_context_of_each_kind(gpu)) {
    const auto out = context.upload(std::array{0});
    const cumod::Stream stream = context.stream();
    {
      const cumod::Module module = context.load(test::get_module_path("features.fatbin"));
      const auto scratch = context.allocate<int>(1 << 20);
      module.kernel("write_late")({.stream = stream}, scratch, 9, long_microseconds);
      module.kernel("copy_word")({.stream = stream}, out, scratch);
    }
    CHECK_FALSE(stream.record().done());
    context.release_dropped();
    CHECK(out.download()[0] == 9);
  }
}

TEST_CASE_FIXTURE(Gpu,
                  "memory usage does not grow over 10,000 load, launch and release cycles" * skip_under_sanitizer()) {
  const test::TemporaryDirectory directory;
  const auto ptx = cumod::Image::from_text(test::make_counter_ptx(1, 0, ".visible .global .b8 padding[1000000];"));
  const test::Path file = directory.write("counting.cubin", test::compile_to_cubin_bytes(ptx, gpu.device().target));
  const auto run_cycles = [&](int count) {
    for (int cycle = 0; cycle < count; ++cycle) {
      gpu.load(file).kernel("bump")({});
      gpu.allocate<char>(100'000);
    }
    return std::pair(gpu.free_memory_bytes(), ::mallinfo2().uordblks);
  };
  const auto [free_before, heap_before] = run_cycles(200);
  const auto [free_after, heap_after] = run_cycles(10'000);
  CHECK(free_after + (4 << 20) >= free_before);
  CHECK(heap_after <= heap_before + (256 << 10));
}

}  // namespace
