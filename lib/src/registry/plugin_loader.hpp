#pragma once

#include <string>
#include <vector>

#include "registry/contract_list.hpp"
#include "registry/hook_list.hpp"
#include "registry/idle_probe.hpp"
#include "registry/plugin_scanner.hpp"
#include "registry/plugin_table.hpp"

namespace cumod::detail {

/// Loads plugins into contexts, subject to the application's contracts and hooks, and unloads them. Thread-safe. It
/// compiles before it acquires the transaction lock.
class PluginLoader {
 public:
  PluginLoader(const RegistryOptions& options, PluginTable& table, const ContractList& contracts, HookList& hooks,
               PluginScanner& scanner, IdleProbe& idle_probe)
      : options_(options),
        table_(table),
        contracts_(contracts),
        hooks_(hooks),
        scanner_(scanner),
        idle_probe_(idle_probe) {}

  /// Returns the instance of `plugin` in `context`. If there is none, loads it or throws `not_loaded`, depending on
  /// `RegistryOptions::load_on_first_use`. Does not acquire the transaction lock for an initialized instance.
  [[nodiscard]] InstancePointer get_instance(ContextState& context, const std::string& plugin) {
    return find_or_load(context, plugin, LoadMode::lazy);
  }
  /// Loads `plugin` into `context` if needed, and calls `PluginInstance::preload`.
  void preload(ContextState& context, const std::string& plugin) { find_or_load(context, plugin, LoadMode::preload); }
  /// Preloads every plugin into `context`, compiling in parallel. Returns the failures, sorted by plugin name.
  [[nodiscard]] std::vector<Refusal> preload_all(ContextState& context);
  /// Removes the instances in `context` of the plugins in `filter`.
  void unload(const ContextState& context, const PluginFilter& filter);

 private:
  enum class LoadMode { lazy, preload };

  InstancePointer find_or_load(ContextState& context, const std::string& plugin, LoadMode mode);
  /// Returns the instance of `plugin` in `context`, preloaded if `mode` says so, or null. Requires the transaction
  /// lock.
  InstancePointer reuse_instance(const ContextState& context, const std::string& plugin, LoadMode mode);
  /// Loads `candidate`, or the current snapshot of `plugin` if that differs, and runs the hooks.
  InstancePointer load_instance(ContextState& context, const std::string& plugin, CandidateVersion candidate,
                                LoadMode mode);

  const RegistryOptions& options_;
  PluginTable& table_;
  const ContractList& contracts_;
  HookList& hooks_;
  PluginScanner& scanner_;
  IdleProbe& idle_probe_;
};

}  // namespace cumod::detail
