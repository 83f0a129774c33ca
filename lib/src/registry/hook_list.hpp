#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "registry/plugin_table.hpp"

namespace cumod::detail {

using LoadHook = std::function<void(const std::string& plugin, const std::shared_ptr<ModuleState>& module)>;

/// The hooks that `Registry::on_load` registered. The transaction lock guards the list, and is held while a hook runs.
class HookList {
 public:
  explicit HookList(const PluginTable& table) : table_(table) {}

  /// Acquires the transaction lock, adds `hook` for the plugins in `filter`, and runs it for their instances. Throws
  /// `plugin_refused`, and removes `hook`, if it throws. The caller must not be a hook of this list.
  void add_hook(PluginFilter filter, LoadHook hook);
  /// Runs the hooks of `plugin` for `instance`, and blocks until the work that they queued has completed. Throws
  /// `plugin_refused` if one throws. Requires the transaction lock.
  void run_hooks(const std::string& plugin, const PluginInstance& instance);
  /// Throws `invalid_argument`, naming `function_name`, if the calling thread is running a hook of this list.
  void check_not_in_hook(std::string_view function_name) const;

 private:
  struct Entry {
    PluginFilter filter;
    LoadHook hook;
  };

  void run_hook(const LoadHook& hook, const std::string& plugin, const PluginInstance& instance);

  const PluginTable& table_;
  std::vector<Entry> entries_;
  int running_hook_count_ = 0;
};

}  // namespace cumod::detail
