// The reload transaction.
#include <elf.h>

#include "api/access.hpp"
#include "image/initial_state.hpp"
#include "unit/registry/plugin_fixture.hpp"

namespace {

using cumod::Changes;
using cumod::Context;
using cumod::Image;
using fake_driver::count_live_objects;
using test::make_counter_ptx;

std::string get_refusal_message(const Changes& changes) {
  return changes.refused.size() == 1 && changes.replaced.empty() ? changes.refused[0].error.what() : "no refusal";
}

TEST_CASE_FIXTURE(LoadedPlugin,
                  "only refresh loads a new version, and it rebinds handles, including those in a recorded batch") {
  counter.write(41);
  cumod::Batch batch(gpu);
  batch.launch(bump, {});
  const int module_count = count_live_objects("module");
  const int wait_count = fake_driver::count_waiting_calls();
  directory.write("count.ptx", make_counter_ptx(2));
  plugins.scan();
  CHECK(fake_driver::count_waiting_calls() == wait_count);
  CHECK(launch_and_get_module(bump) == first_module);

  const Changes changes = plugins.refresh();
  REQUIRE(changes.replaced.size() == 1);
  CHECK(changes.replaced[0].version == 2);
  CHECK(changes.held.empty());
  CHECK(count_live_objects("module") == module_count + 1);  // The replaced version is reserved.
  CHECK(counter.read() == 41);
  batch.submit();
  CUmodule batch_module = fake_driver::get_launches().back().module;
  CHECK(batch_module != first_module);
  CHECK(launch_and_get_module(bump) == batch_module);

  const int call_count = fake_driver::count_all_calls();
  CHECK(plugins.refresh().empty());
  CHECK(fake_driver::count_all_calls() == call_count);
}

TEST_CASE_FIXTURE(LoadedPlugin,
                  "identical content causes no reload, and new content with an older modification time does") {
  CHECK(rewrite(make_counter_ptx(1)).empty());
  const auto time = std::filesystem::last_write_time(directory / "count.ptx");
  for (const int amount : {2, 3}) {
    directory.write("count.ptx", make_counter_ptx(amount));
    std::filesystem::last_write_time(directory / "count.ptx", time - std::chrono::hours(1));
    CHECK(rescan().replaced.size() == 1);
  }
}

TEST_CASE_FIXTURE(LoadedPlugin, "an invalid file is refused once, and the old version keeps running") {
  const std::string valid_ptx = make_counter_ptx(2);
  CHECK_CONTAINS(get_refusal_message(rewrite(valid_ptx.substr(0, valid_ptx.size() - 9))), "truncated");
  CHECK(rescan().empty());
  CHECK_CONTAINS(get_refusal_message(rewrite(make_counter_ptx(2, 0, ".entry broken() { frobnicate; }"))),
                 "does not compile");
  CHECK_CONTAINS(get_refusal_message(rewrite(test::read_file(test::get_fixture_path("portable_nvcc12.1_lz4.fatbin")))),
                 "no kernel \"bump\"");
  CHECK_CONTAINS(get_refusal_message(rewrite(test::compile_to_cubin_bytes(Image::from_text(valid_ptx), {80}))),
                 "has no code for");
  plugins.require(cumod::Contract().global<int>("counter"));
  CHECK_CONTAINS(get_refusal_message(rewrite(test::read_file(test::get_module_path("bulk.ptx")))),
                 "violates its contract");
  CHECK(launch_and_get_module(bump) == first_module);
  CHECK(rewrite(valid_ptx).replaced.size() == 1);
}

TEST_CASE_FIXTURE(LoadedPlugin,
                  "a version that is incompatible with a handle is refused until the handle is destroyed") {
  const auto reload = [&](const char* source) {
    plugins.add("source", Image::from_source(source));
    return plugins.refresh();
  };
  reload("__device__ int word; __global__ void run(float*) {}");
  cumod::Kernel run = plugins.kernel(gpu, "source", "run");
  const auto word = plugins.global<int>(gpu, "source", "word");
  run({.block = 512, .shared_bytes = 230'000}, nullptr);
  CHECK_CONTAINS(get_refusal_message(reload("__device__ int word; __global__ void run(int*) {}")),
                 "parameters differ from those of run(float*)");
  CHECK_CONTAINS(get_refusal_message(reload("__device__ long word; __global__ void run(float*) {}")),
                 "from int (4 bytes) to long (8 bytes)");
  CHECK_CONTAINS(
      get_refusal_message(reload("__device__ int word; __global__ void __launch_bounds__(256) run(float*) {}")),
      "launched with 512");
  CHECK_CONTAINS(
      get_refusal_message(reload(
          "__device__ int word; __global__ void run(float* p) { __shared__ volatile float s[4096]; *p = s[7]; }")),
      "launched with 230000");
  CHECK(reload("__device__ int word; __global__ void __launch_bounds__(512) run(const float*) {}").replaced.size() ==
        1);
  run = {};
  CHECK(reload("__device__ int word; __global__ void run(int) {}").replaced.size() == 1);
}

TEST_CASE_FIXTURE(LoadedPlugin,
                  "deleting a file leaves its version running, even if a file of lower precedence remains") {
  directory.write("count.cubin", test::compile_to_cubin_bytes(Image::from_text(make_counter_ptx(2)), {90}));
  CHECK(rescan().replaced.size() == 1);
  CUmodule second_module = launch_and_get_module(bump);
  std::filesystem::remove(directory / "count.cubin");
  CHECK(rescan().empty());
  std::filesystem::remove(directory / "count.ptx");
  directory.write("new.ptx", make_counter_ptx(1));
  Changes changes = rescan();
  CHECK(changes.removed == Names{"count"});
  CHECK(changes.added == Names{"new"});
  CHECK(launch_and_get_module(plugins.kernel(gpu, "count", "bump")) == second_module);
  changes = rewrite(make_counter_ptx(3));
  CHECK(changes.added == Names{"count"});
  CHECK(changes.replaced.size() == 1);
}

TEST_CASE_FIXTURE(LoadedPlugin, "a version that changes or removes the required block size of a handle is refused") {
  const auto reload = [&](std::string_view directive) {
    return rewrite(make_counter_ptx(1, 0, fmt::format(".visible .entry fixed() {} {{ ret; }}", directive)));
  };
  reload(".reqntid 128");
  const cumod::Kernel fixed = plugins.kernel(gpu, "count", "fixed");
  CHECK_CONTAINS(get_refusal_message(reload(".reqntid 256")), "block size changed from (128, 1, 1) to (256, 1, 1)");
  CHECK_CONTAINS(get_refusal_message(reload("")), "block size changed from (128, 1, 1) to none");
  fixed({});
  CHECK(fake_driver::get_launches().back().block[0] == 128);
}

TEST_CASE_FIXTURE(LoadedPlugin, "a swap happens in every context or in none, and does not affect other plugins") {
  const cumod::Kernel second_gpu_kernel = plugins.kernel(Context::primary(1), "count", "bump");
  CUmodule second_gpu_module = launch_and_get_module(second_gpu_kernel);
  CHECK_CONTAINS(
      get_refusal_message(rewrite(test::compile_to_cubin_bytes(Image::from_text(make_counter_ptx(2)), {90}))), "sm_86");

  plugins.add("other", test::make_counter_version(0));
  plugins.preload(gpu, "other");
  plugins.add("other", test::make_counter_version(1));
  bool is_armed = false;
  plugins.on_load("count", [&](const cumod::Module& module) {
    module.global<int>("counter").write(is_armed ? -1 : 7);
    if (is_armed && module.context() != gpu) throw std::runtime_error("wrong device");
  });
  is_armed = true;
  const Changes changes = rewrite(make_counter_ptx(2));
  CHECK_CONTAINS(changes.refused.at(0).error.what(), "wrong device");
  CHECK(changes.replaced.at(0).plugin == "other");
  CHECK(launch_and_get_module(bump) == first_module);
  CHECK(launch_and_get_module(second_gpu_kernel) == second_gpu_module);
  CHECK(counter.read() == 7);
}

TEST_CASE_FIXTURE(LoadedPlugin, "the result names each global that was reset, with the reason") {
  const auto make_version = [](int number) {
    return make_counter_ptx(
        number, number,
        fmt::format(".global .b8 grown[{}]; .global .u32 kept; .global .u32 overridden; .global .b8 packed[9];",
                    number));
  };
  rewrite(make_version(1));
  plugins.reset_on_reload("count", "overridden");
  for (const char* name : {"kept", "overridden"}) plugins.global<int>(gpu, "count", name).write(5);
  const CUdeviceptr pointer = counter.address();
  plugins.global(gpu, "count", "packed").write_bytes(std::as_bytes(std::span(&pointer, 1)), 1);
  CHECK(test::format_resets(rewrite(make_version(2))) ==
        "counter: its initial value changed\ngrown: its size changed from 1 to 2 bytes\n"
        "overridden: reset_on_reload names it\npacked: it points into the old version\n");
  CHECK(plugins.global<int>(gpu, "count", "kept").read() == 5);
  CHECK(plugins.global<int>(gpu, "count", "overridden").read() == 0);
}

TEST_CASE_FIXTURE(
    LoadedPlugin,
    "indirect calls are detected in whole-program and linked code, and device-side launches do not count") {
  for (const char* relocatable : {"-rdc=false", "-rdc=true"}) {
    const auto make_version = [&](int number) {
      return Image::from_source(fmt::format("__device__ int (*function_pointer)(int); __device__ int total;"
                                            "__global__ void run() {{ total = function_pointer({}); }}",
                                            number),
                                {.options = {relocatable}, .with_types = false});
    };
    const auto make_loadable_version = [&](int number) {
      return relocatable[5] == 't' ? cumod::link({make_version(number)}, {90}) : make_version(number);
    };
    plugins.add(relocatable, make_loadable_version(1));
    plugins.preload(gpu, relocatable);
    plugins.keep_on_reload(relocatable, "total");
    plugins.add(relocatable, make_loadable_version(2));
    CHECK(test::format_resets(plugins.refresh()) ==
          "function_pointer: it may lead to a function of the old version: the plugin has indirect calls, and "
          "keep_on_reload does not name it\n");
  }
  plugins.add("parent", Image::open(test::get_module_path("dynamic_parallelism.fatbin")));
  plugins.preload(gpu, "parent");
  const auto child_count = plugins.global<unsigned>(gpu, "parent", "child_run_count");
  child_count.write(9);
  plugins.add("parent", Image::open(test::get_module_path("dynamic_parallelism_linked.fatbin")));
  const Changes changes = plugins.refresh();
  CHECK(changes.replaced.size() == 1);
  CHECK(test::format_resets(changes) == std::string());
  CHECK(child_count.read() == 9);
}

TEST_CASE_FIXTURE(LoadedPlugin, "try_refresh does not block while work is running") {
  directory.write("count.ptx", make_counter_ptx(2));
  plugins.scan();
  fake_driver::set_busy(true);
  const int wait_count = fake_driver::count_waiting_calls();
  CHECK(plugins.try_refresh().postponed == Names{"count"});
  CHECK(fake_driver::count_waiting_calls() == wait_count);
  fake_driver::set_busy(false);
  CHECK(plugins.try_refresh().replaced.size() == 1);
}

TEST_CASE_FIXTURE(LoadedPlugin,
                  "an old version is reported as held, and unloaded after its last handle and reservation") {
  const int module_count = count_live_objects("module");
  std::optional<cumod::Buffer<int>> slice = cumod::Buffer<int>(counter).slice(0, 1);
  const Changes changes = rewrite(make_counter_ptx(2));
  REQUIRE(changes.held.size() == 1);
  CHECK(changes.held[0].version == 1);
  int reserved_count = 1;
  SUBCASE("while it is reserved") { CHECK(count_live_objects("module") == module_count + 1); }
  SUBCASE("after its reservation has ended") {
    reserved_count = 32;
    for (int index = 0; index < reserved_count; ++index) rewrite(make_counter_ptx(1 + index % 2));
    CHECK(plugins.held_versions().size() == 1);
    CHECK(count_live_objects("module") == module_count + reserved_count + 1);
  }
  slice.reset();
  CHECK(plugins.held_versions().empty());
  gpu.synchronize();
  CHECK(count_live_objects("module") == module_count + reserved_count);
}

TEST_CASE("a cubin of an unknown instruction set is treated as having indirect calls") {
  const auto has_indirect_calls = [](int sm) {
    std::string cubin = test::read_file(test::get_fixture_path("portable_nvcc12.1.cubin"));
    cubin.at(offsetof(Elf64_Ehdr, e_flags)) = static_cast<char>(sm);
    const cumod::Code code = Image::from_text(cubin).codes().at(0);
    REQUIRE(code.target().sm == sm);
    return read_initial_state(cumod::detail::Access::get_state(code)).has_indirect_calls;
  };
  for (const int sm : {75, 90, 121}) CHECK_FALSE(has_indirect_calls(sm));
  for (const int sm : {61, 72, 130}) CHECK(has_indirect_calls(sm));
}

TEST_CASE_FIXTURE(LoadedPlugin,
                  "a global that an intermediate version lacks is reported as reset when it is defined again") {
  const std::string with_total = make_counter_ptx(1, 0, ".global .u32 total;");
  CHECK(rewrite(with_total).replaced.at(0).reset.empty());
  plugins.global<int>(gpu, "count", "total").write(5);
  for (const int amount : {2, 3}) CHECK(rewrite(make_counter_ptx(amount)).replaced.at(0).reset.empty());
  CHECK(test::format_resets(rewrite(with_total)) == "total: the previous version did not define it\n");
  CHECK(rewrite(make_counter_ptx(2, 0, ".global .u32 total;")).replaced.at(0).reset.empty());
}

TEST_CASE_FIXTURE(LoadedPlugin, "a swap that runs out of memory is postponed") {
  counter.write(41);
  std::size_t hook_allocation_bytes = 0;
  plugins.on_load("count", [&](const cumod::Module&) { gpu.allocate<char>(hook_allocation_bytes); });
  directory.write("count.ptx", make_counter_ptx(2));
  plugins.scan();
  SUBCASE("in a driver call") { fake_driver::fail_next("cuMemcpyAsync", CUDA_ERROR_OUT_OF_MEMORY); }
  SUBCASE("in a hook") {
    fake_driver::set_memory_bytes(1000);
    hook_allocation_bytes = 2000;
  }
  const test::Log log;
  const Changes changes = plugins.refresh();
  CHECK(changes.postponed == Names{"count"});
  CHECK(changes.empty());
  CHECK_CONTAINS(log.text(), "Postponed the reload of count");
  CHECK(launch_and_get_module(bump) == first_module);
  hook_allocation_bytes = 0;
  CHECK(plugins.refresh().replaced.size() == 1);
  CHECK(counter.read() == 41);
}

TEST_CASE_FIXTURE(LoadedPlugin, "a capture error in one plugin's swap does not discard the report of another") {
  plugins.add("second", test::make_counter_version(0));
  plugins.preload(gpu, "second");
  plugins.add("second", test::make_counter_version(1));
  bool is_armed = false;
  plugins.on_load("count", [&](const cumod::Module&) {
    if (is_armed) fake_driver::fail_next("cuModuleLoadData", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  });
  is_armed = true;
  const Changes changes = rewrite(make_counter_ptx(2));
  CHECK(changes.replaced.at(0).plugin == "count");
  CHECK(changes.postponed == Names{"second"});

  fake_driver::fail_next("cuModuleLoadData", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CHECK_ERROR(plugins.refresh(), capture);
  CHECK(plugins.refresh().replaced.at(0).plugin == "second");
}

TEST_CASE_FIXTURE(LoadedPlugin, "a hook that throws a value of any type refuses the version") {
  bool is_armed = false;
  plugins.on_load("count", [&](const cumod::Module&) {
    if (is_armed) throw 1;  // NOLINT(misc-throw-by-value-catch-by-reference)
  });
  is_armed = true;
  CHECK_CONTAINS(get_refusal_message(rewrite(make_counter_ptx(2))), "not derived from std::exception");
}

TEST_CASE_FIXTURE(LoadedPlugin, "a recorded loop uses the kernel and the condition of the version at submission") {
  fake_driver::emulate_bump();
  counter.write(-3);
  cumod::Batch batch(gpu);
  const auto pass_count = batch.repeat_while(counter, 10, [&] { batch.launch(bump, {}); });
  REQUIRE(rewrite(test::make_counter_ptx(2)).replaced.size() == 1);
  batch.submit();
  CHECK(pass_count.get() == 3);
  CHECK(counter.read() == 0);
}

}  // namespace
