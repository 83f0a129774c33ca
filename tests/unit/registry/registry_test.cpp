// Finding, listing and loading plugins.
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <future>
#include <iostream>

#include "unit/registry/plugin_fixture.hpp"

namespace {

using cumod::Context;
using cumod::Contract;
using cumod::Image;
using cumod::Registry;
using fake_driver::count_live_objects;
using test::make_counter_ptx;

TEST_CASE("plugins are named by their stems, and temporary, hidden and unrelated files are ignored") {
  const test::TemporaryDirectory directory;
  for (const char* name :
       {"a.ptx", "B.PTX", "caf\xC3\xA9 noir.kernel", "d.sm_90a.ptx", "d.compute_75.ptx", "e", "f.v2.ptx", ".g.ptx",
        "h.ptx~", "#i.ptx#", "j.ptx.swp", "k.tmp", "l.ptx.a81Xz", "m.tmp.ptx", "sub.ptx/n.ptx"}) {
    directory.write(name, make_counter_ptx(1));
  }
  directory.write("README.md", "Each plugin has a __global__ function.");
  directory.write("a.cuh", "__device__ int shared;");
  directory.write("host.so", test::read_file("/bin/sh"));
  directory.write("units.so", test::read_file(test::get_module_path("libtwo_units.so")));
  const Registry plugins(directory.path());
  CHECK(plugins.names() == Names{"B", "a", "caf\xC3\xA9 noir", "d", "e", "f.v2", "units"});
  CHECK(plugins.kernels("a").at(0).name() == "bump");
  CHECK(plugins.globals("e").at(0).name() == "counter");
  CHECK(plugins.kernels("units").size() == 2);
  CHECK_ERROR(plugins.kernels("unit"), not_found, "no plugin \"unit\"", "Did you mean \"units\"?");
  CHECK_ERROR(Registry(directory / "absent"), io, "absent", "No such file");
}

TEST_CASE("opening a directory reads no file, and a look-up reads and loads only its plugin") {
  const fake_driver::Session session;
  const Context gpu = Context::primary(0);
  const test::TemporaryDirectory directory;
  for (const char* name : {"used.ptx", "unused.ptx", "other.bin"}) directory.write(name, make_counter_ptx(1));
  const int inotify_descriptor = ::inotify_init1(IN_NONBLOCK);
  ::inotify_add_watch(inotify_descriptor, directory.path().c_str(), IN_OPEN);
  const auto read_open_events = [&] {
    std::string names(1 << 16, '\0');
    return names.substr(
        0, static_cast<std::size_t>(std::max<ssize_t>(0, ::read(inotify_descriptor, names.data(), names.size()))));
  };
  Registry plugins(directory.path());
  CHECK(test::count_occurrences(read_open_events(), "used") == 0);
  CHECK(count_live_objects("module") == 0);
  plugins.kernel(gpu, "used", "bump");
  plugins.scan();
  const std::string names = read_open_events();
  CHECK(test::count_occurrences(names, "used.ptx") > 0);
  CHECK(test::count_occurrences(names, "unused") + test::count_occurrences(names, "other") == 0);
  ::close(inotify_descriptor);
}

TEST_CASE("files of one name for different GPUs are one plugin, across directories too") {
  const fake_driver::Session session;
  const test::TemporaryDirectory directory;
  const Image ptx = Image::from_text(make_counter_ptx(1));
  directory.write("new/k.sm_90.cubin", test::compile_to_cubin_bytes(ptx, {90}));
  directory.write("old/k.cubin", test::compile_to_cubin_bytes(ptx, {80}));
  Registry plugins(directory / "new");
  CHECK_ERROR(plugins.preload(Context::primary(1), "k"), incompatible_image, "sm_86");
  plugins.add_folder(directory / "old");
  CHECK(plugins.names() == Names{"k"});
  for (const auto& [device, sm] : {std::pair{0, 90}, {1, 80}}) {
    plugins.preload(Context::primary(device), "k");
    CHECK((fake_driver::get_last_image() == test::compile_to_cubin_bytes(ptx, {sm})));
  }
}

TEST_CASE("preload reports each invalid plugin, and later look-ups and launches do not block") {
  const fake_driver::Session session;
  const Context gpu = Context::primary(0);
  const test::TemporaryDirectory directory;
  directory.write("bad.cubin", "");
  directory.write("good.ptx", make_counter_ptx(1));
  Registry plugins(directory.path(), {.load_on_first_use = false});
  plugins.add("memory", test::make_counter_version(1));
  CHECK_ERROR(plugins.kernel(gpu, "good", "bump"), not_loaded, "good", "preload");
  const auto refusals = plugins.preload(gpu);
  REQUIRE(refusals.size() == 1);
  CHECK_CONTAINS(refusals[0].error.what(), "bad.cubin is empty");
  const int wait_count = fake_driver::count_waiting_calls();
  for (const char* plugin : {"good", "memory"}) plugins.kernel(gpu, plugin, "bump")({});
  CHECK(fake_driver::count_waiting_calls() == wait_count);
}

TEST_CASE("a contract selects the plugins that satisfy it, and refuses others with every violation") {
  const fake_driver::Session session;
  const test::TemporaryDirectory directory;
  directory.write("good.cu", "__device__ float gain; __global__ void apply(float*, int) {}");
  directory.write("wrong.cu", "__device__ double gain; __global__ void apply(double*, int) {}");
  directory.write("other.ptx", make_counter_ptx(1));
  directory.write("broken.cu", "__global__ void (");
  Registry plugins(directory.path());
  const Contract contract = Contract().kernel<void(float*, int)>("apply").global<float>("gain");
  CHECK(plugins.fitting(contract) == Names{"good"});
  CHECK(fake_driver::count_all_calls() == 0);
  CHECK_ERROR(plugins.check("other", contract), plugin_refused, "no kernel \"apply\"", "no global \"gain\"");

  const Context gpu = Context::primary(0);
  plugins.require(contract);
  CHECK_ERROR(plugins.preload(gpu, "wrong"), plugin_refused, "argument 1 is a float*", "takes a double*",
              "has 8 bytes");
  CHECK(count_live_objects("module") == 0);
  plugins.preload(gpu, "good");
  CHECK_ERROR(plugins.require("good", Contract().global<int>("more")), plugin_refused, "more");
  CHECK_NOTHROW(plugins.preload(Context::primary(1), "good"));
}

TEST_CASE_FIXTURE(LoadedPlugin,
                  "a hook runs once for each context and version, and registry handles in it use the new version") {
  int call_count = 0;
  plugins.on_load("count", [&](const cumod::Module& module) {
    plugins.global<int>(module.context(), "count", "counter").write(++call_count);
    CHECK(module.global<int>("counter").read() == call_count);
    CHECK_ERROR(plugins.scan(), invalid_argument, "hook");
  });
  plugins.on_load("other", [](const cumod::Module&) { FAIL("This hook is for another plugin."); });
  CHECK(counter.read() == 1);
  for (int look_up = 0; look_up < 2; ++look_up) plugins.kernel(Context::primary(1), "count", "bump");
  CHECK(call_count == 2);
  rewrite(make_counter_ptx(2));
  CHECK(call_count == 4);
  CHECK(counter.read() == 3);
}

TEST_CASE_FIXTURE(LoadedPlugin, "a hook that throws at the first load leaves nothing loaded") {
  bool should_throw = true;
  plugins.add("other", test::make_counter_version(1));
  plugins.on_load("other", [&](const cumod::Module&) {
    if (should_throw) throw std::runtime_error("no calibration");
  });
  const int module_count = count_live_objects("module");
  CHECK_ERROR(plugins.kernel(gpu, "other", "bump"), plugin_refused, "other", "no calibration");
  gpu.release_dropped();
  CHECK(count_live_objects("module") == module_count);
  should_throw = false;
  CHECK_NOTHROW(plugins.kernel(gpu, "other", "bump"));
}

TEST_CASE_FIXTURE(LoadedPlugin, "unload releases a context, and handles outlive the registry") {
  plugins.preload(Context::create(0), "count");
  const int context_count = count_live_objects("context");
  plugins.unload(gpu, "count");
  CHECK(rewrite(make_counter_ptx(2)).replaced.size() == 1);
  CHECK(launch_and_get_module(bump) == first_module);
  const cumod::Kernel reloaded_kernel = plugins.kernel(gpu, "count", "bump");
  plugins = Registry();
  CHECK(count_live_objects("context") == context_count - 1);
  CHECK(launch_and_get_module(reloaded_kernel) != first_module);
}

TEST_CASE_FIXTURE(LoadedPlugin, "preload loads every kernel and reserves its stack, in later versions too") {
  const auto make_version = [](int value) {
    return Image::from_source(fmt::format(R"(
      __device__ int total;
      __global__ void small() {{ total = {}; }}
      __global__ void large(int index) {{ volatile int frame[4096]; frame[index] = 1; total = frame[total]; }})",
                                          value));
  };
  const auto count_lazy_calls = [] {
    return fake_driver::count_calls("cuModuleGetFunction") + fake_driver::count_calls("cuModuleGetGlobal") +
           fake_driver::count_calls("cuFuncLoad") + fake_driver::count_calls("cuCtxSetLimit");
  };
  plugins.add("two", make_version(0));
  std::function<void()> load = [&] { plugins.preload(gpu, "two"); };
  SUBCASE("of one plugin") {}
  SUBCASE("after a look-up") { plugins.kernel(gpu, "two", "small"); }
  SUBCASE("of all plugins") {
    plugins.preload(gpu, "count");
    load = [&] { plugins.preload(gpu); };
  }
  SUBCASE("at a reload") {
    load();
    plugins.add("two", make_version(1));
    load = [&] { plugins.refresh(); };
  }
  gpu.set_limit(cumod::Limit::stack_bytes, 16);
  const int function_loads = fake_driver::count_calls("cuFuncLoad");
  load();
  CHECK(fake_driver::count_calls("cuFuncLoad") == function_loads + 2);
  CHECK(gpu.limit(cumod::Limit::stack_bytes) > 16);

  const int lazy_calls = count_lazy_calls();
  plugins.kernel(gpu, "two", "small")({});
  plugins.kernel(gpu, "two", "large")({}, 0);
  plugins.global<int>(gpu, "two", "total");
  CHECK(count_lazy_calls() == lazy_calls);
}

TEST_CASE_FIXTURE(LoadedPlugin, "preload reserves the pending launch slots of a kernel that uses dynamic parallelism") {
  plugins.add("parent", Image::open(test::get_module_path("dynamic_parallelism.fatbin")));
  plugins.preload(gpu, "parent");
  const int limit_changes = fake_driver::count_calls("cuCtxSetLimit");
  plugins.kernel(gpu, "parent", "each_launches")({.grid = 256, .block = 256});
  CHECK(fake_driver::count_calls("cuCtxSetLimit") == limit_changes);
  CHECK(gpu.limit(cumod::Limit::pending_launches) == 131'072);
}

TEST_CASE_FIXTURE(LoadedPlugin, "a first look-up does not load a file that is open for writing") {
  std::ofstream file(directory / "partial.ptx");
  file << make_counter_ptx(1) << std::flush;
  CHECK_ERROR(plugins.kernel(gpu, "partial", "bump"), io, "partial.ptx", "open for writing");

  auto kernels = std::async(std::launch::async, [&] { return plugins.kernels("partial"); });
  CHECK(kernels.wait_for(std::chrono::milliseconds(20)) == std::future_status::timeout);
  file << ".visible .entry last() { ret; }";
  file.close();
  CHECK(kernels.get().size() == 2);
}

TEST_CASE_FIXTURE(LoadedPlugin, "scan without a watcher skips a file that is open for writing") {
  std::ofstream file(directory / "count.ptx");
  file << make_counter_ptx(2) << std::flush;
  CHECK(rescan().empty());
  file.close();
  CHECK(rescan().replaced.size() == 1);
}

template <std::size_t>
using ByteParameter = char;

/// Unmaps the constant that describes a signature, as `dlclose` does to the library that instantiated it.
template <std::size_t... Indices>
void refresh_after_unmapping_signature(std::index_sequence<Indices...>) {
  using Signature = void(ByteParameter<Indices>...);
  std::string parameters;
  for (std::size_t index = 0; index < sizeof...(Indices); ++index)
    parameters += fmt::format("{}.param .b8 p{}", index == 0 ? "" : ", ", index);
  const auto make_version = [&](int amount) {
    return Image::from_text(
        make_counter_ptx(amount, 0, fmt::format(".visible .entry wide({}) {{ ret; }}", parameters)));
  };
  Registry plugins({.watch = false});
  plugins.add("plugin", make_version(1));
  plugins.require(Contract().kernel<Signature>("wide"));
  const auto kernel = plugins.kernel<Signature>(Context::primary(0), "plugin", "wide");

  const auto& types = cumod::detail::SignatureTypes<Signature>::value;
  constexpr std::uintptr_t page_bytes = sizeof types / 2;
  const auto page = (std::bit_cast<std::uintptr_t>(types.data()) + page_bytes - 1) / page_bytes * page_bytes;
  if (::mprotect(std::bit_cast<void*>(page), page_bytes, PROT_NONE) != 0) throw std::runtime_error("mprotect failed");
  plugins.add("plugin", make_version(2));
  std::cout << plugins.refresh().replaced.size() << " replaced";
}

SCENARIO_BODY(unmapped_signature) { refresh_after_unmapping_signature(std::make_index_sequence<1024>()); }

TEST_CASE("contracts and typed handles do not refer to the memory of the library that created them" *
          doctest::skip(::getpagesize() != 4096)) {
  CHECK(test::run_in_new_process("unmapped_signature").output == "1 replaced");
}

SCENARIO_BODY(few_descriptors) {
  const test::TemporaryDirectory directory;
  const Context gpu = Context::primary(0);
  const auto write_files = [&](int amount) {
    const std::string cubin = test::compile_to_cubin_bytes(Image::from_text(make_counter_ptx(amount)), {90});
    for (int index = 0; index < 300; ++index) directory.write(fmt::format("{}.cubin", index), cubin);
  };
  const std::string fatbin = test::read_file(test::get_fixture_path("portable_nvcc13.0_zstd.fatbin"));
  std::string library;
  for (int index = 0; index < 300; ++index) library += fatbin;
  directory.write("library.fatbin", library);
  write_files(1);
  const rlim_t descriptor_count = 100 + std::min(150U, std::thread::hardware_concurrency());
  const rlimit limit{descriptor_count, descriptor_count};
  ::setrlimit(RLIMIT_NOFILE, &limit);
  Registry plugins(directory.path(), {.watch = false});
  std::cout << plugins.preload(gpu).size() << " refused, ";
  write_files(2);
  plugins.scan();
  std::cout << plugins.refresh().replaced.size() << " replaced";
}

TEST_CASE("the number of open descriptors does not grow with the units of a library or with pending reloads") {
  CHECK(test::run_in_new_process("few_descriptors").output == "0 refused, 300 replaced");
}

}  // namespace
