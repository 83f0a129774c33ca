#include "registry/plugin_loader.hpp"

#include <algorithm>

#include "registry/transaction_lock.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace cumod::detail {

InstancePointer PluginLoader::find_or_load(ContextState& context, const std::string& plugin, LoadMode mode) {
  if (InstancePointer instance = table_.find_instance(plugin, context)) {
    if (instance->is_initialized && (mode == LoadMode::lazy || instance->is_preloaded)) return instance;
    // The lock waits for the hooks, unless the caller is a hook. They may refuse the instance.
    const TransactionLock transaction_lock;
    instance = reuse_instance(context, plugin, mode);
    if (instance) return instance;
  }
  CandidateVersion candidate(scanner_.get_snapshot(plugin), options_.compile);
  if (mode == LoadMode::lazy && !options_.load_on_first_use) {
    throw_error(ErrorCode::not_loaded,
                "The plugin {} is not loaded in {}, and RegistryOptions::load_on_first_use is false. Call "
                "Registry::preload first.",
                escape_string(plugin), context.get_name());
  }
  candidate.compile_for(context);
  return load_instance(context, plugin, std::move(candidate), mode);
}

InstancePointer PluginLoader::reuse_instance(const ContextState& context, const std::string& plugin, LoadMode mode) {
  InstancePointer instance = table_.find_instance(plugin, context);
  if (instance && mode == LoadMode::preload) instance->preload();
  return instance;
}

InstancePointer PluginLoader::load_instance(ContextState& context, const std::string& plugin,
                                            CandidateVersion candidate, LoadMode mode) {
  const TransactionLock transaction_lock;
  InstancePointer instance = reuse_instance(context, plugin, mode);
  if (instance) return instance;
  // `Registry::add` on another thread can change the current snapshot during the load.
  do {
    if (SnapshotPointer current = table_.find_current_snapshot(plugin); current && current != candidate.get_snapshot())
      candidate = CandidateVersion(std::move(current), options_.compile);
    contracts_.check_plugin(plugin, candidate.get_code_objects(context));
    instance = std::make_shared<PluginInstance>(candidate.load(context));
    if (mode == LoadMode::preload) instance->preload();
    scanner_.start_watcher();
  } while (!table_.try_add_instance(plugin, instance, candidate.get_snapshot()));

  // The instance is in the table before the hooks run, so that they can look it up.
  try {
    hooks_.run_hooks(plugin, *instance);
  } catch (...) {
    table_.remove_instances({plugin}, [&](const PluginInstance& other) { return &other == instance.get(); });
    throw;
  }
  instance->is_initialized = true;
  // The watcher has to add the directories of the plugin's headers and symbolic link targets.
  if (table_.list_instances(plugin).size() == 1) scanner_.wake_watcher();
  return instance;
}

std::vector<Refusal> PluginLoader::preload_all(ContextState& context) {
  const std::vector<std::string> plugins = scanner_.list_plugins();
  std::vector<Refusal> refusals;
  const auto compile_plugin = [&](std::size_t index) {
    CandidateVersion candidate(scanner_.get_snapshot(plugins[index]), options_.compile);
    candidate.stage_file(context);
    return candidate;
  };
  produce_in_parallel(plugins.size(), compile_plugin, [&](std::size_t index, auto future_candidate) {
    const std::string& plugin = plugins[index];
    try {
      convert_bad_alloc(escape_string(plugin),
                        [&] { load_instance(context, plugin, future_candidate.get(), LoadMode::preload); });
    } catch (const Error& error) {
      refusals.push_back({plugin, error});
    }
  });
  std::ranges::sort(refusals, {}, &Refusal::plugin);
  return refusals;
}

void PluginLoader::unload(const ContextState& context, const PluginFilter& filter) {
  const TransactionLock transaction_lock;
  idle_probe_.reset();  // Its pending fences keep their contexts alive.
  table_.remove_instances(
      filter, [&](const PluginInstance& instance) { return instance.get_context().is_same_context(context); });
}

}  // namespace cumod::detail
