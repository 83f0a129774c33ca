#include "registry/reload_transaction.hpp"

#include <algorithm>

#include "support/log.hpp"
#include "support/text.hpp"
#include "support/trace.hpp"

namespace cumod::detail {

ReloadTransaction::ReloadTransaction(const std::string& plugin, CandidateVersion& candidate, PluginTable& table,
                                     HookList& hooks, RetiredVersions& retired_versions)
    : plugin_(plugin),
      candidate_(candidate),
      table_(table),
      hooks_(hooks),
      retired_versions_(retired_versions),
      old_snapshot_(table.find_current_snapshot(plugin)),
      old_version_number_(table.get_version_number(plugin)),
      initial_instances_(table.list_instances(plugin)),
      result_{plugin, old_version_number_ + 1, {}} {}

Replacement ReloadTransaction::run(const std::vector<InstancePointer>& instances) && {
  const TraceRange trace("swap", escape_string(plugin_));
  for (const InstancePointer& instance : instances) load_new_module(*instance);
  migrate_all_globals();
  try {
    // Hooks that use the registry's handles must reach the new version. The reload lock excludes other threads.
    activate_new_version();
    for (const InstanceSwap& swap : swaps_) hooks_.run_hooks(plugin_, swap.instance);
    find_stale_pointers();  // After the hooks, which can update such pointers.
  } catch (...) {
    roll_back();
    throw;
  }
  commit();
  return std::move(result_);
}

void ReloadTransaction::load_new_module(PluginInstance& instance) {
  instance.reserved_versions.trim(0);
  instance.get_module()->wait_for_work();
  std::shared_ptr<ModuleState> new_module = candidate_.load(instance.get_context());
  instance.check_handles(*new_module);
  if (instance.is_preloaded) new_module->preload();
  swaps_.push_back({instance, instance.get_module(), std::move(new_module)});
}

void ReloadTransaction::migrate_all_globals() {
  const MigrationRules rules = table_.get_migration_rules(plugin_);
  for (InstanceSwap& swap : swaps_) {
    MigrationResult migration =
        migrate_globals(*swap.old_module, *swap.new_module, rules, swap.instance.removed_globals, result_.reset);
    swap.reservation = std::make_shared<ReservedVersion>(
        old_version_number_, *swap.old_module, std::move(migration.old_addresses), old_snapshot_->get_file_bytes());
    swap.removed_globals = std::move(migration.removed_names);
  }
}

void ReloadTransaction::activate_new_version() {
  for (const InstanceSwap& swap : swaps_) swap.instance.rebind_handles(swap.new_module);
  table_.set_current_snapshot(plugin_, candidate_.get_snapshot());
}

void ReloadTransaction::find_stale_pointers() {
  for (const InstanceSwap& swap : swaps_) {
    ContextState& context = swap.instance.get_context();
    swap.instance.reserved_versions.find_stale_pointers(*swap.reservation, context, list_other_modules(context),
                                                        result_.stale_pointers);
  }
}

void ReloadTransaction::roll_back() {
  for (const InstanceSwap& swap : swaps_) swap.instance.rebind_handles(swap.old_module);
  table_.set_current_snapshot(plugin_, old_snapshot_);
  // An instance that a hook added in another context has only the refused version.
  table_.remove_instances({plugin_}, [&](const PluginInstance& instance) {
    return std::ranges::none_of(initial_instances_,
                                [&](const InstancePointer& initial) { return initial.get() == &instance; });
  });
  for (const InstanceSwap& swap : swaps_) {
    swap.instance.reserved_versions.add_refused(
        {result_.version, *swap.new_module, {}, candidate_.get_snapshot()->get_file_bytes()});
  }
}

void ReloadTransaction::commit() {
  for (InstanceSwap& swap : swaps_) {
    swap.instance.removed_globals = std::move(swap.removed_globals);
    swap.instance.reserved_versions.add(swap.reservation);
    retired_versions_.add({plugin_, old_version_number_, swap.instance.get_context().get_name()}, swap.reservation);
  }
  for (const StalePointer& pointer : result_.stale_pointers) {
    if (pointer.version != old_version_number_) continue;
    log(LogLevel::warn, "The global {} of the plugin {} points into version {} of {}, which was replaced.",
        escape_string(pointer.global), escape_string(pointer.plugin), pointer.version, escape_string(plugin_));
  }
  table_.set_version_number(plugin_, result_.version);
  log(LogLevel::info, "Reloaded the plugin {} as version {}.", escape_string(plugin_), result_.version);
}

std::vector<NamedModule> ReloadTransaction::list_other_modules(const ContextState& context) const {
  std::vector<NamedModule> modules;
  for (const auto& [plugin, instance] : table_.list_all_instances()) {
    if (plugin != plugin_ && instance->get_context().shares_memory_with(context) && instance->get_context().is_alive())
      modules.push_back({plugin, instance->get_module()});
  }
  return modules;
}

}  // namespace cumod::detail
