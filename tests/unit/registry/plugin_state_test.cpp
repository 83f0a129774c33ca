// Transitions between the unloaded, in-memory and loaded states of a plugin.
#include "unit/registry/plugin_fixture.hpp"

namespace {

TEST_CASE_FIXTURE(LoadedPlugin, "unloading a plugin's last instance discards its pending update") {
  SUBCASE("a staged version") { directory.write("count.ptx", test::make_counter_ptx(2)); }
  SUBCASE("an unreported refusal") { directory.write("count.ptx", ""); }
  plugins.scan();
  plugins.unload(gpu, "count");
  const cumod::Changes changes = plugins.refresh();
  CHECK(changes.refused.empty());
  CHECK(changes.replaced.empty());
  CHECK(changes.postponed.empty());
}

TEST_CASE_FIXTURE(LoadedPlugin, "unloading a plugin from one of two contexts keeps its unreported refusal") {
  plugins.preload(cumod::Context::primary(1), "count");
  directory.write("count.ptx", "");
  plugins.scan();
  plugins.unload(gpu, "count");
  CHECK(plugins.refresh().refused.size() == 1);
}

TEST_CASE_FIXTURE(LoadedPlugin, "a refused version does not stay loaded in a context that its hook loaded it into") {
  const cumod::Context second_gpu = cumod::Context::primary(1);
  bool is_armed = false;
  plugins.on_load("count", [&](const cumod::Module& module) {
    if (!is_armed || module.context() != gpu) return;
    plugins.preload(second_gpu, "count");
    throw std::runtime_error("refused");
  });
  is_armed = true;
  CHECK(rewrite(test::make_counter_ptx(2, 0, ".visible .global .u32 added;")).refused.size() == 1);
  CHECK_ERROR(plugins.global<int>(second_gpu, "count", "added"), not_found, "added");
}

TEST_CASE_FIXTURE(LoadedPlugin, "an in-memory image overrides the plugin's files, also after an unload") {
  plugins.add("count", cumod::Image::from_text(test::make_counter_ptx(1, 0, ".visible .global .u32 in_memory;")));
  CHECK(plugins.refresh().replaced.size() == 1);
  CHECK(rewrite(test::make_counter_ptx(2)).empty());
  plugins.unload(gpu);
  CHECK(plugins.names() == Names{"count"});
  CHECK(plugins.global<int>(gpu, "count", "in_memory").size_bytes() == sizeof(int));
}

TEST_CASE_FIXTURE(LoadedPlugin, "the last migration rule for a global applies, also after an unload") {
  plugins.keep_on_reload("count", "counter");
  plugins.reset_on_reload("count", "counter");
  plugins.unload(gpu);
  plugins.preload(gpu, "count");
  CHECK(test::format_resets(rewrite(test::make_counter_ptx(2))) == "counter: reset_on_reload names it\n");
  plugins.keep_on_reload("count", "counter");
  CHECK(rewrite(test::make_counter_ptx(3)).replaced.at(0).reset.empty());
}

}  // namespace
