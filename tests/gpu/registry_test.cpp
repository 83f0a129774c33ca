#include <malloc.h>

#include <future>
#include <thread>

#include "gpu/fixture.hpp"
#include "support/plugins.hpp"

namespace {

using cumod::Context;
using cumod::Image;
using test::make_counter_version;

struct RegistryFixture : Gpu {
  cumod::Changes reload(const Image& image) {
    registry.add("plugin", image);
    return registry.refresh();
  }
  cumod::Kernel get_kernel(const std::string& name) { return registry.kernel(gpu, "plugin", name); }
  template <class T = int>
  cumod::Global<T> get_global(const std::string& name) {
    return registry.global<T>(gpu, "plugin", name);
  }

  cumod::Registry registry;
};

CUstream create_non_blocking_stream(const Context& context) {
  const auto current = context.push_current();
  CUstream stream = nullptr;
  REQUIRE(DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
  return stream;
}

TEST_CASE_FIXTURE(RegistryFixture,
                  "a rebuilt plugin is reloaded with its globals in every context and in recorded batches") {
  const test::TemporaryDirectory directory;
  directory.write("plugin.ptx", test::make_counter_ptx(1));
  registry.add_folder(directory.path());
  const std::array contexts{gpu, Context::create(0), Context::partition(0, 2)[0]};
  std::vector<cumod::Batch> batches(contexts.begin(), contexts.end());
  const auto record_launches = [&] {
    for (std::size_t index = 0; index < contexts.size(); ++index) {
      for (std::size_t launch = 0; launch <= index; ++launch)
        batches[index].launch(registry.kernel(contexts.at(index), "plugin", "bump"), {});
    }
  };
  for (int step = 0; step < 100; ++step) {
    record_launches();
    if (step == 50) {
      directory.write("plugin.ptx", test::make_counter_ptx(100));
      REQUIRE(test::wait_until([&] { return !registry.refresh().replaced.empty(); }));
    }
    for (cumod::Batch& batch : batches) batch.submit();
  }
  int factor = 0;
  for (const Context& context : contexts)
    CHECK(registry.global<int>(context, "plugin", "counter").read() == 5050 * ++factor);
}

TEST_CASE_FIXTURE(RegistryFixture, "a reload migrates values, but resets pointers into the old version") {
  const auto make_version = [](int number) {
    return Image::from_source(fmt::format(R"(
      __device__ int plain = 1, changed = {0}, grown[{0}], cells[4];
      __constant__ int constant;
      __managed__ int managed;
      static __device__ int file_local;
      __device__ int* to_buffer;
      __device__ const int *to_cell, *to_constant, *to_managed;
      __device__ const char* text;
      __global__ void touch(int* buffer) {{
        ++plain, ++changed, ++grown[0], ++managed, ++file_local;
        to_buffer = buffer, to_cell = cells + 4, to_constant = &constant, to_managed = &managed, text = "old";
      }})",
                                          number));
  };
  const auto buffer = allocate_zeros<int>(1);
  reload(make_version(1));
  get_global("constant").write(5);
  get_kernel("touch")({}, buffer);
  CHECK(test::format_resets(reload(make_version(2))) ==
        "changed: its initial value changed\ngrown: it changed its size from 4 to 8 bytes\n"
        "text: it points into the old version\nto_cell: it points into the old version\n"
        "to_constant: it points into the old version\nto_managed: it points into the old version\n");
  CHECK(std::vector{get_global("plain").read(), get_global("changed").read(), get_global("constant").read(),
                    get_global("managed").read(), get_global("file_local").read()} == std::vector{2, 2, 5, 1, 1});
  CHECK(get_global<CUdeviceptr>("to_buffer").read() == buffer.address());
  CHECK(get_global<CUdeviceptr>("to_cell").read() == 0);
}

TEST_CASE_FIXTURE(RegistryFixture, "with indirect calls a function pointer is reset and other globals are migrated") {
  const auto make_version = [](int number) {
    return Image::from_source(fmt::format(R"(
      __device__ __noinline__ int once(int value) {{ return value + {0}; }}
      __device__ __noinline__ int twice(int value) {{ return value + 2 * {0}; }}
      __device__ int (*volatile function_pointer)(int);
      __device__ int total;
      __global__ void run(bool use_twice) {{
        if (function_pointer == nullptr) function_pointer = use_twice ? twice : once;
        total = function_pointer(total);
      }})",
                                          number));
  };
  reload(make_version(1));
  get_kernel("run")({}, true);
  CHECK(test::format_resets(reload(make_version(10))) ==
        "function_pointer: it points to a function of the old version\n");
  get_kernel("run")({}, false);
  CHECK(get_global("total").read() == 12);
}

TEST_CASE_FIXTURE(RegistryFixture,
                  "a reload migrates the globals of a plugin that uses dynamic parallelism" * skip_under_sanitizer()) {
  reload(Image::open(test::get_module_path("dynamic_parallelism.fatbin")));
  const cumod::Kernel parent = get_kernel("each_launches");
  parent({.block = 3});
  const cumod::Changes changes = reload(Image::open(test::get_module_path("dynamic_parallelism_linked.fatbin")));
  CHECK(changes.replaced.size() == 1);
  CHECK(test::format_resets(changes) == std::string());
  parent({.block = 4});
  CHECK(get_global<unsigned>("child_run_count").read() == 7);
}

TEST_CASE_FIXTURE(RegistryFixture, "four threads lose no update through 1,000 reloads" * skip_under_sanitizer()) {
  const std::array versions{make_counter_version(0), make_counter_version(1)};
  reload(versions[0]);
  const cumod::Kernel bump = get_kernel("bump");
  const std::array external{create_non_blocking_stream(gpu), create_non_blocking_stream(gpu)};
  const std::array<cumod::Stream, 4> streams{gpu.stream(), gpu.stream(), external[0], external[1]};
  std::atomic<int> launch_count = 0;
  std::vector<std::jthread> threads(streams.size());
  std::ranges::transform(streams, threads.begin(), [&](const cumod::Stream& stream) {
    return std::jthread([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++launch_count) bump({.stream = stream});
      gpu.synchronize(stream);
    });
  });
  for (std::size_t number = 1; number <= 1000; ++number) REQUIRE(reload(versions.at(number % 2)).replaced.size() == 1);
  threads.clear();
  CHECK(launch_count > 1000);
  CHECK(get_global("counter").read() == launch_count);
  for (CUstream stream : external) DRIVER(cuStreamDestroy)(stream);
}

TEST_CASE_FIXTURE(RegistryFixture,
                  "try_refresh postpones a swap while work runs in any stream, and refresh waits for it" *
                      skip_under_sanitizer()) {
  const std::array versions{make_counter_version(0), make_counter_version(1)};
  reload(versions[0]);
  const cumod::Kernel bump = get_kernel("bump");
  const auto out = allocate_zeros<int>(1);
  CUstream external = create_non_blocking_stream(gpu);
  std::size_t number = 0;
  for (const cumod::Stream& stream : {gpu.stream(), cumod::Stream(), cumod::Stream(external)}) {
    for (const bool may_block : {false, true}) {
      CAPTURE(number);
      features.kernel("write_late")({.stream = stream}, out, 1, long_microseconds);
      bump({.stream = stream});
      const cumod::Event running = gpu.record(stream);
      registry.add("plugin", versions.at(++number % 2));
      CHECK(registry.try_refresh().postponed == std::vector<std::string>{"plugin"});
      CHECK_FALSE(running.done());
      CHECK(test::wait_until(
          [&] { return !(may_block ? registry.refresh() : registry.try_refresh()).replaced.empty(); }));
      CHECK(get_global("counter").read() == number);
    }
  }
  DRIVER(cuStreamDestroy)(external);
}

TEST_CASE_FIXTURE(RegistryFixture, "a captured graph keeps its version, with its own globals, until it is destroyed") {
  reload(Image::from_text(test::make_counter_ptx(1)));
  const cumod::Stream stream = gpu.stream();
  const CUdeviceptr old_counter = get_global("counter").address();
  const auto current = gpu.push_current();
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  DRIVER(cuStreamBeginCapture)(stream.native(), CU_STREAM_CAPTURE_MODE_GLOBAL);
  get_kernel("bump")({.stream = stream});
  CHECK(reload(Image::from_text(test::make_counter_ptx(10))).postponed.size() == 1);
  REQUIRE(DRIVER(cuStreamEndCapture)(stream.native(), &graph) == CUDA_SUCCESS);
  REQUIRE(DRIVER(cuGraphInstantiateWithFlags)(&executable, graph, 0) == CUDA_SUCCESS);
  DRIVER(cuGraphDestroy)(graph);

  const cumod::Changes changes = registry.refresh();
  REQUIRE(changes.held.size() == 1);
  CHECK(changes.held[0].version == 1);
  gpu.synchronize();
  DRIVER(cuGraphLaunch)(executable, stream.native());
  get_kernel("bump")({.stream = stream});
  CHECK(gpu.view<int>(old_counter, 1).download()[0] == 1);
  CHECK(get_global("counter").read() == 10);
  DRIVER(cuGraphExecDestroy)(executable);
  CHECK(test::wait_until([&] { return registry.held_versions().empty(); }));
}

TEST_CASE_FIXTURE(RegistryFixture, "memory use does not grow over 10,000 reloads" * skip_under_sanitizer()) {
  const std::array versions{make_counter_version(0), make_counter_version(1)};
  reload(versions[0]);
  const cumod::Kernel bump = get_kernel("bump");
  const auto run_reloads = [&](std::size_t count) {
    for (std::size_t number = 1; number <= count; ++number) {
      bump({});
      reload(versions.at(number % 2));
    }
    return std::pair(gpu.free_memory_bytes(), ::mallinfo2().uordblks);
  };
  const auto [device_before, host_before] = run_reloads(200);
  const auto [device_after, host_after] = run_reloads(10'000);
  CHECK(device_after + (4 << 20) >= device_before);
  CHECK(host_after <= host_before + (256 << 10));
  CHECK(get_global("counter").read() == 10'200);
}

TEST_CASE("the filter demo with --watch keeps running after an invalid edit and renders a valid one" *
          skip_under_sanitizer()) {
  const test::TemporaryDirectory directory;
  const test::Path script = directory.write("edit.sh", R"sh(set -e
cd "$(dirname "$0")"
cp -r "$(dirname "$1")/plugins" .
rm -f plugins/tone.cu
timeout 60 "$1" --watch >log 2>&1 &
trap 'kill $!; cat log' EXIT
wait_for_frame() { until [ "$(grep -cs Watching log)" = "$1" ]; do kill -0 $!; sleep 0.1; done; }
edit() { sed "$1" plugins/tone.cu >edited && mv edited plugins/tone.cu; }
wait_for_frame 1
cp tone.pgm first.pgm
edit 's/= in.index./= undeclared/'
wait_for_frame 2
cp tone.pgm second.pgm
edit 's/= undeclared/= 1/'
wait_for_frame 3
)sh");
  const test::ProcessResult result = test::run({"/bin/sh", script, CUMOD_FILTERS_DEMO});
  REQUIRE_MESSAGE(result.status == 0, result.output);
  CHECK(test::count_occurrences(result.output, "\"undeclared\" is undefined") == 1);
  CHECK((test::read_file(directory / "second.pgm") == test::read_file(directory / "first.pgm")));
  CHECK((test::read_file(directory / "tone.pgm") == "P5 256 256 255\n" + std::string(65'536, '\xFF')));
}

TEST_CASE_FIXTURE(RegistryFixture, "unused plugins allocate no device memory") {
  const test::TemporaryDirectory directory;
  for (int index = 0; index < 100; ++index)
    directory.write(fmt::format("{}.ptx", index), test::make_counter_ptx(1, 0, ".global .b8 large[8000000];"));
  const std::size_t before = gpu.free_memory_bytes();
  registry.add_folder(directory.path());
  CHECK(registry.fitting(cumod::Contract().kernel<void()>("bump")).size() == 100);
  CHECK(gpu.free_memory_bytes() >= before);
}

}  // namespace
