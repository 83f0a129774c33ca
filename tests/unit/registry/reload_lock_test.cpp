// Concurrent use of registries.
#include <future>
#include <iostream>
#include <thread>

#include "context/reload_lock.hpp"
#include "unit/registry/plugin_fixture.hpp"

namespace {

using namespace std::chrono_literals;
using cumod::Context;
using cumod::Registry;
using test::make_counter_version;

template <class T>
bool wait_until_ready(const std::future<T>& future) {
  return future.wait_for(10s) == std::future_status::ready;
}

/// Two registries whose hooks for "plugin" each increment a counter in the other.
struct DependentRegistries {
  DependentRegistries() {
    for (std::size_t index = 0; index < registries.size(); ++index) {
      registries.at(index).add("plugin", make_counter_version(0));
      registries.at(index).add("statistics", make_counter_version(0));
      registries.at(index).on_load("plugin", [this, index](const cumod::Module&) {
        std::this_thread::sleep_for(1ms);  // Lets the other thread enter its registry.
        const auto counter = registries.at(1 - index).global<int>(gpu, "statistics", "counter");
        counter.write(counter.read() + 1);
      });
    }
  }

  void run_on_two_threads(const std::function<void(Registry&, int)>& step) {
    const auto run_steps = [&](Registry& registry) {
      for (int iteration = 1; iteration <= 20; ++iteration) step(registry, iteration);
    };
    auto first = std::async(std::launch::async, run_steps, std::ref(registries[0]));
    auto second = std::async(std::launch::async, run_steps, std::ref(registries[1]));
    if (!wait_until_ready(first) || !wait_until_ready(second)) std::_Exit(1);
    first.get();
    second.get();
    for (Registry& registry : registries) std::cout << registry.global<int>(gpu, "statistics", "counter").read() << ' ';
  }

  Context gpu = Context::primary(0);
  std::array<Registry, 2> registries{Registry({.watch = false}), Registry({.watch = false})};
};

SCENARIO_BODY(concurrent_refreshes) {
  DependentRegistries fixture;
  for (Registry& registry : fixture.registries) registry.preload(fixture.gpu, "plugin");
  fixture.run_on_two_threads([](Registry& registry, int iteration) {
    registry.add("plugin", make_counter_version(iteration % 2));
    registry.refresh();
  });
}

SCENARIO_BODY(concurrent_first_loads) {
  DependentRegistries fixture;
  fixture.run_on_two_threads([&](Registry& registry, int) {
    registry.preload(fixture.gpu, "plugin");
    registry.unload(fixture.gpu, "plugin");
  });
}

TEST_CASE("hooks of two registries that use each other do not deadlock") {
  CHECK(test::run_in_new_process("concurrent_refreshes").output == "21 21 ");
  CHECK(test::run_in_new_process("concurrent_first_loads").output == "20 20 ");
}

TEST_CASE_FIXTURE(LoadedPlugin, "try_refresh postpones a swap while another thread blocks in a call through a handle") {
  directory.write("count.ptx", test::make_counter_ptx(2));
  plugins.scan();
  std::future<cumod::Changes> result;
  {
    cumod::detail::SharedReloadLock blocked_read;
    blocked_read.lock();
    result = std::async(std::launch::async, [&] { return plugins.try_refresh(); });
    CHECK(wait_until_ready(result));
  }
  CHECK(result.get().postponed == Names{"count"});
  CHECK(launch_and_get_module(bump) == first_module);
  CHECK(plugins.try_refresh().replaced.size() == 1);
}

TEST_CASE_FIXTURE(LoadedPlugin,
                  "a first load blocks look-ups of its own plugin until its hook returns, and no others") {
  std::promise<void> hook_started;
  std::promise<void> resume_hook;
  plugins.add("slow", make_counter_version(0));
  plugins.on_load("slow", [&](const cumod::Module& module) {
    hook_started.set_value();
    resume_hook.get_future().wait();
    module.global<int>("counter").write(7);
  });
  const auto read_counter_async = [&](const char* plugin) {
    return std::async(std::launch::async, [&, plugin] { return plugins.global<int>(gpu, plugin, "counter").read(); });
  };
  counter.write(3);
  auto loading = read_counter_async("slow");
  hook_started.get_future().wait();
  auto same_plugin = read_counter_async("slow");
  auto other_plugin = read_counter_async("count");
  CHECK(wait_until_ready(other_plugin));
  CHECK(same_plugin.wait_for(50ms) == std::future_status::timeout);
  resume_hook.set_value();
  CHECK(std::vector{loading.get(), same_plugin.get(), other_plugin.get()} == std::vector{7, 7, 3});
}

}  // namespace
