#include "api/access.hpp"
#include "compile/launch_wrappers.hpp"
#include "format/call_graph.hpp"
#include "unit/fixture.hpp"

namespace {

using cumod::Image;
using cumod::Limit;
using fake_driver::count_calls;

constexpr std::size_t default_limit = 2048;
constexpr std::size_t max_automatic_limit = 131'072;

const cumod::detail::Description& describe(const cumod::Code& code) {
  return cumod::detail::Access::get_state(code).get_description();
}

struct Parents : FakeDriverFixture {
  cumod::Module load(const char* file) const { return gpu.load(test::get_module_path(file)); }
  std::size_t get_limit() const { return gpu.limit(Limit::pending_launches); }

  cumod::Module wrapped = load("device_launches.fatbin");
  cumod::Module prelinked = load("device_launches_linked.fatbin");
  cumod::Kernel parent = wrapped.kernel("launch_once");
};

/// While it lives, no launch completes.
struct BusyDevice {
  BusyDevice() { fake_driver::set_busy(true); }
  BusyDevice(const BusyDevice&) = delete;
  BusyDevice& operator=(const BusyDevice&) = delete;
  ~BusyDevice() { fake_driver::set_busy(false); }
};

TEST_CASE_FIXTURE(FakeDriverFixture, "parents get the launch wrappers in every relocatable input format") {
  for (const std::string file : {"device_launches.fatbin", "device_launches_per_thread.ptx", "parameter_buffers.fatbin",
                                 "device_launches_units.fatbin", "device_launches_units_90.cubin",
                                 "device_launches_lto.o", "libdevice_launches.so"}) {
    CAPTURE(file);
    const cumod::Code code = gpu.load(test::get_module_path(file)).code();
    CHECK(describe(code).has_launch_wrappers);
    CHECK(code.kernel("launch_in_loop").launches_children);
    CHECK(test::count_occurrences(test::to_text(code.bytes()), "__cumod_R_LaunchDevice") > 0);
  }
  CHECK_FALSE(describe(gpu.load(test::get_module_path("device_launches_linked.fatbin")).code()).has_launch_wrappers);
}

TEST_CASE("a parent with the lowest register cap still gets the launch wrappers") {
  const Image source = Image::from_source("__global__ void run(int depth) { if (depth) run<<<1, 1>>>(depth - 1); }");
  const Image image = cumod::compile(source, {90}, {.max_registers = 24});
  CHECK(describe(image.select({90})).has_launch_wrappers);
}

TEST_CASE("LTO-IR without device-side launches is linked without the device runtime") {
  const Image image = cumod::link(
      {Image::open(test::get_module_path("caller.o")), Image::open(test::get_module_path("callee_lto.o"))}, {90});
  CHECK_FALSE(image.select({90}).dynamic_parallelism());
}

TEST_CASE("a module of several sources lists each kernel once, and its linked code is selected") {
  const Image parents = Image::open(test::get_module_path("device_launches_units.fatbin"));
  const std::size_t kernel_count = Image::open(test::get_module_path("device_launches.fatbin")).kernels().size() + 1;
  CHECK(parents.kernels().size() == kernel_count);
  CHECK(parents.select({90}).kernels().size() == kernel_count);
  const Image ordinary = Image::open(test::get_module_path("caller_units.fatbin"));
  CHECK_FALSE(ordinary.select({90}).relocatable());
}

TEST_CASE_FIXTURE(FakeDriverFixture, "without a toolkit, a parent of several sources loads prelinked") {
  const test::Log log;
  const test::TemporaryDirectory empty_toolkit;
  const test::ScopedEnvironmentVariable toolkit("CUMOD_TOOLKIT", empty_toolkit.path());
  const cumod::Code code = gpu.load(test::get_module_path("device_launches_units.fatbin")).code();
  CHECK_FALSE(describe(code).has_launch_wrappers);
  CHECK(code.kernel("launch_in_loop").launches_children);
  CHECK(log.count("loaded as a prelinked parent") == 1);
}

TEST_CASE("the child table refers to every child kernel, static ones included") {
  for (const int sm : {75, 90, 100}) {
    CAPTURE(sm);
    const Image image = cumod::compile(Image::open(test::get_module_path("device_launches.fatbin")), {sm});
    const cumod::Code code = image.select({sm});
    const cumod::detail::Elf elf(code.bytes());
    const auto symbols = elf.read_symbols();
    const auto table = std::ranges::find(symbols, cumod::detail::child_table_symbol, &cumod::detail::ElfSymbol::name);
    REQUIRE(table != symbols.end());
    std::map<std::uint64_t, std::string_view> entries;
    for (const auto& relocation : elf.read_relocations(symbols)) {
      if (relocation.section == table->section) entries[relocation.offset] = relocation.symbol->name;
    }
    std::vector<std::string> names;
    for (const std::size_t index : read_launch_graph(elf, describe(code)).child_indices) {
      CHECK(entries[table->entry.st_value + 8 * names.size()] == code.kernels()[index].symbol);
      names.push_back(code.kernels()[index].name());
    }
    std::ranges::sort(names);
    CHECK(names == std::vector<std::string>{"append", "check_large_argument", "count_run", "mark", "ping", "pong",
                                            "quicksort", "recurse", "sleep_on_device"});
  }
}

TEST_CASE_FIXTURE(Parents, "a parent reserves two slots for each thread up to a cap, and never lowers the limit") {
  const test::Log log;
  basics.kernel("add")({.grid = 1000, .block = 1000, .children = 5000}, 1);
  parent({.grid = 4, .block = 256});
  wrapped.kernel("copy_in_loop")({}, nullptr, nullptr, 0U);
  CHECK(count_calls("cuCtxSetLimit") == 0);
  parent({.grid = 64, .block = 256});
  parent({.grid = 32, .block = 256});
  CHECK(get_limit() == 32'768);
  CHECK(log.count("from 2048 to 32768") == 1);
  parent({.grid = 100'000, .block = 256, .children = 20'000});
  CHECK(get_limit() == 40'000);
  parent({.grid = 100'000, .block = 256});
  CHECK(get_limit() == max_automatic_limit);
  CHECK_ERROR(parent({.cooperative = true}), does_not_fit, "Launch::cooperative is not supported");
}

TEST_CASE_FIXTURE(Parents, "direct and indirect recursion get the full reservation") {
  for (const std::string name : {"recurse", "ping", "pong"}) {
    CAPTURE(name);
    gpu.set_limit(Limit::pending_launches, default_limit);
    wrapped.kernel(name)({}, 1);
    CHECK(get_limit() == max_automatic_limit);
  }
}

TEST_CASE_FIXTURE(Parents, "recursion through a table in another translation unit gets the full reservation") {
  const Image caller = Image::from_source(R"(
      extern __device__ void (*table[])(int);
      __global__ void leaf() {}
      __global__ void run(int depth) { leaf<<<1, 1>>>(); if (depth) table[0]<<<1, 1>>>(depth - 1); })");
  const Image table = Image::from_source("__global__ void run(int); __device__ void (*table[])(int) = {run};");
  gpu.link({caller, table}).kernel("run")({}, 1);
  CHECK(get_limit() == max_automatic_limit);
}

TEST_CASE_FIXTURE(Parents, "a prelinked parent gets the full reservation, and more threads need Launch::children") {
  const cumod::Kernel kernel = prelinked.kernel("launch_once");
  CHECK_ERROR(kernel({.grid = 257, .block = 256}), does_not_fit, "65792 threads", "65536", "Launch::children");
  CHECK(get_limit() == default_limit);
  kernel({});
  CHECK(get_limit() == max_automatic_limit);
  kernel({.grid = 256, .block = 256});
  kernel({.grid = 257, .block = 256, .children = 257});
  gpu.set_limit(Limit::pending_launches, 2 * 257 * 256);
  kernel({.grid = 257, .block = 256});
  CHECK(fake_driver::get_launches().size() == 4);
}

TEST_CASE_FIXTURE(Parents, "the limit is raised again after the application lowers it") {
  parent({.children = 4096});
  gpu.set_limit(Limit::pending_launches, default_limit);
  parent({.children = 4096});
  CHECK(get_limit() == 8192);
}

TEST_CASE_FIXTURE(Parents, "the reservations of unfinished parents in different streams add up") {
  std::vector<cumod::Stream> streams(16);
  std::ranges::generate(streams, [&] { return gpu.stream(); });
  const auto launch_all = [&](bool synchronizes) {
    for (const cumod::Stream& stream : streams) {
      parent({.stream = stream, .children = 4096});
      parent({.stream = stream, .children = 4096});
      if (synchronizes) stream.synchronize();
    }
  };
  launch_all(true);
  CHECK(get_limit() == 8192);
  const BusyDevice busy;
  launch_all(false);
  CHECK(get_limit() == 16 * 8192);
  CHECK(count_calls("cuStreamWaitEvent") == 0);
}

TEST_CASE_FIXTURE(Parents, "parents that cannot share the slots are ordered across streams") {
  const cumod::Stream first = gpu.stream();
  const cumod::Stream second = gpu.stream();
  const BusyDevice busy;
  SUBCASE("both need the full reservation") {
    wrapped.kernel("recurse")({.stream = first}, 1);
    wrapped.kernel("recurse")({.stream = second}, 1);
  }
  SUBCASE("one has no retries, and the other may take every slot") {
    gpu.set_limit(Limit::pending_launches, max_automatic_limit);
    parent({.stream = first});
    prelinked.kernel("launch_once")({.stream = second, .children = 1});
  }
  CHECK(count_calls("cuStreamWaitEvent") == 1);
  CHECK(get_limit() == max_automatic_limit);
}

TEST_CASE_FIXTURE(Parents, "a rejected launch, an occupancy query and a recorded launch leave the limit unchanged") {
  CHECK_ERROR(parent({.grid = 3, .cluster = 2, .children = 5000}), does_not_fit, "not a multiple of the cluster size");
  parent.active_clusters({.grid = 64, .block = 256, .cluster = 2});
  fake_driver::fail_next("cuLaunchKernel", CUDA_ERROR_INVALID_VALUE);
  CHECK_THROWS_AS(parent({.children = 5000}), cumod::Error);
  cumod::Batch batch(gpu);
  batch.launch(parent, {.children = 5000});
  CHECK(get_limit() == default_limit);
  batch.submit();
  CHECK(get_limit() == 10'000);
}

}  // namespace
