// Pointers into replaced versions of a plugin.
#include "unit/registry/plugin_fixture.hpp"

namespace {

using fake_driver::count_live_objects;
using test::make_counter_ptx;
using StalePointers = std::vector<cumod::StalePointer>;

constexpr int max_reserved_versions = 32;

struct ReloadedPlugin : LoadedPlugin {
  /// Returns the stale pointers that the reload reports. `declarations` is added to the plugin's PTX.
  StalePointers reload(std::string_view declarations = "") {
    plugins.add("count", cumod::Image::from_text(make_counter_ptx(2 + reload_count++ % 2, 0, declarations)));
    return plugins.refresh().replaced.at(0).stale_pointers;
  }

  cumod::Global<CUdeviceptr> load_pointer_of_other_plugin() {
    plugins.add("reader", cumod::Image::from_text(make_counter_ptx(1, 0, ".visible .global .align 8 .u64 source;")));
    return plugins.global<CUdeviceptr>(gpu, "reader", "source");
  }

  int reload_count = 0;
};

TEST_CASE_FIXTURE(ReloadedPlugin, "the globals of a replaced version stay allocated for 32 reloads") {
  counter.write(41);
  const CUdeviceptr stale_address = counter.address();
  const int module_count = count_live_objects("module");
  for (int index = 0; index < max_reserved_versions; ++index) reload();
  counter.write(0);
  CHECK(gpu.view<int>(stale_address, 1).download() == std::vector{41});
  CHECK(plugins.held_versions().empty());

  for (int index = 0; index < 3; ++index) reload();
  gpu.release_dropped();
  CHECK(count_live_objects("module") == module_count + max_reserved_versions);
  plugins.unload(gpu, "count");
  gpu.release_dropped();
  CHECK(count_live_objects("module") == module_count);
}

TEST_CASE_FIXTURE(ReloadedPlugin, "reserved versions take at most 256 MiB, except for the latest") {
  const int module_count = count_live_objects("module");
  // Each size differs from the previous one, so the array is not copied.
  const auto reload_with_array = [&](int mib) { reload(fmt::format(".global .b8 array[{}];", mib << 20)); };
  for (const int mib : {130, 131, 1}) reload_with_array(mib);
  CHECK(count_live_objects("module") == module_count + 1);
  for (const int mib : {257, 1}) reload_with_array(mib);
  CHECK(count_live_objects("module") == module_count + 1);
}

TEST_CASE_FIXTURE(ReloadedPlugin,
                  "another plugin's pointer into a replaced version is reported, and keeps it allocated") {
  const auto source = load_pointer_of_other_plugin();
  counter.write(41);
  source.write(counter.address());
  const int module_count = count_live_objects("module");
  for (int index = 0; index < max_reserved_versions + 3; ++index) {
    const test::Log log;
    CHECK(reload() == StalePointers{{"reader", "source", 1}});
    // Only the reload that replaces version 1 warns. A reworded message fails in that iteration.
    const bool has_warning =
        log.text().find("The global source of the plugin reader points into version 1 of count") != std::string::npos;
    CHECK(has_warning == (index == 0));
  }
  CHECK(gpu.view<int>(source.read(), 1).download() == std::vector{41});
  CHECK(count_live_objects("module") == module_count + max_reserved_versions + 1);

  source.write(0);
  CHECK(reload().empty());
  gpu.release_dropped();
  CHECK(count_live_objects("module") == module_count + max_reserved_versions);
}

TEST_CASE_FIXTURE(ReloadedPlugin, "a pointer that a hook updates is not reported") {
  const auto source = load_pointer_of_other_plugin();
  plugins.on_load("count", [&](const cumod::Module& module) { source.write(module.global<int>("counter").address()); });
  CHECK(reload().empty());
  CHECK(source.read() == counter.address());
}

TEST_CASE_FIXTURE(ReloadedPlugin, "an address that a hook stores before it refuses the version stays allocated") {
  CUdeviceptr stored_address = 0;
  bool is_armed = false;
  plugins.on_load("count", [&](const cumod::Module& module) {
    stored_address = module.global<int>("counter").address();
    if (is_armed) throw std::runtime_error("refused");
  });
  counter.write(41);
  const int module_count = count_live_objects("module");
  is_armed = true;
  for (const int amount : {4, 5}) CHECK(rewrite(make_counter_ptx(amount)).refused.size() == 1);
  gpu.release_dropped();
  CHECK(gpu.view<int>(stored_address, 1).download() == std::vector{41});
  CHECK(count_live_objects("module") == module_count + 1);
  is_armed = false;
  reload();
  gpu.release_dropped();
  CHECK(count_live_objects("module") == module_count + 1);
}

}  // namespace
