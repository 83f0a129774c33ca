#pragma once

#include <utility>

#include <cumod/registry.hpp>

#include "registry/contract_list.hpp"
#include "registry/hook_list.hpp"
#include "registry/idle_probe.hpp"
#include "registry/plugin_loader.hpp"
#include "registry/plugin_reloader.hpp"
#include "registry/plugin_scanner.hpp"
#include "registry/plugin_table.hpp"

namespace cumod::detail {

/// The components of a `Registry`. Each refers only to those declared before it, so the watcher thread of `scanner` is
/// joined before anything that it uses is destroyed.
///
/// Lock order: `TransactionLock`, the reload lock, the scan mutex of `PluginScanner`, the mutex of `PluginTable`, then
/// the mutexes of `PluginInstance`, `RetiredVersions`, `DirectoryIndex` and `Watcher`. Hooks run under the first two
/// only. Both are process-wide and re-entrant, so a hook may use any registry.
struct RegistryState {
  explicit RegistryState(RegistryOptions registry_options) : options(std::move(registry_options)) {
    if (options.watch) table.mark_pending_changes();  // Makes the first refresh start the watcher thread.
  }

  const RegistryOptions options;
  PluginTable table;
  ContractList contracts{table};
  HookList hooks{table};
  IdleProbe idle_probe;
  PluginScanner scanner{options, table};
  PluginLoader loader{options, table, contracts, hooks, scanner, idle_probe};
  PluginReloader reloader{table, contracts, hooks, scanner, idle_probe};
};

}  // namespace cumod::detail
