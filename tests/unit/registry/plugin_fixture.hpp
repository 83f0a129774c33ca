#pragma once

#include "support/plugins.hpp"
#include "unit/fixture.hpp"

using Names = std::vector<std::string>;

/// A directory with the plugin "count", which the fake driver's first GPU has loaded.
struct LoadedPlugin {
  explicit LoadedPlugin(bool watch = false)
      : plugins((directory.write("count.ptx", test::make_counter_ptx(1)), directory.path()), {.watch = watch}) {}

  cumod::Changes rescan() {
    plugins.scan();
    return plugins.refresh();
  }
  /// Replaces the plugin's file by `content`, scans and refreshes.
  cumod::Changes rewrite(const std::string& content) {
    directory.write("count.ptx", content);
    return rescan();
  }
  /// Launches `kernel` and returns its `CUmodule`, which identifies the version that the handle is bound to.
  static CUmodule launch_and_get_module(const cumod::Kernel& kernel) {
    kernel({});
    return fake_driver::get_launches().back().module;
  }

  fake_driver::Session session;
  cumod::Context gpu = cumod::Context::primary(0);
  test::TemporaryDirectory directory;
  cumod::Registry plugins;
  cumod::Kernel bump = plugins.kernel(gpu, "count", "bump");
  cumod::Global<int> counter = plugins.global<int>(gpu, "count", "counter");
  CUmodule first_module = launch_and_get_module(bump);
};
