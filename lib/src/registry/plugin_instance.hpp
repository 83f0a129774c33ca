#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "registry/global_migration.hpp"
#include "registry/reserved_versions.hpp"

namespace cumod::detail {

/// One plugin in one context, with the slots of its reloadable handles. Members require the transaction lock unless
/// they state otherwise.
class PluginInstance {
 public:
  explicit PluginInstance(std::shared_ptr<ModuleState> module)
      : context_(module->get_context()), module_(std::move(module)) {}

  const std::shared_ptr<ModuleState>& get_module() const { return module_; }
  /// Requires no lock.
  ContextState& get_context() const { return *context_; }

  /// Returns the reloadable slot of the kernel `name`. Requires no lock, and blocks during a swap.
  [[nodiscard]] std::shared_ptr<KernelSlot> get_kernel_slot(const std::string& name,
                                                            std::optional<std::span<const ArgumentType>> signature);
  /// Returns the reloadable slot of the global `name`. Requires no lock, and blocks during a swap.
  [[nodiscard]] std::shared_ptr<ResourceSlot> get_global_slot(const std::string& name, GlobalType type);

  /// Calls `ModuleState::preload` unless `is_preloaded`.
  void preload();
  /// Throws `plugin_refused` if a handle in use would not work with `new_module`. Copies each kernel's high-water marks
  /// and shared memory carve-out to `new_module`. Requires the exclusive reload lock.
  void check_handles(const ModuleState& new_module) const;
  /// Makes `module` the current version, and rebinds the handles to it. A handle whose symbol `module` does not define
  /// keeps its version and is never rebound again. Requires the exclusive reload lock.
  void rebind_handles(std::shared_ptr<ModuleState> module);

  std::atomic<bool> is_initialized = false;  ///< Whether the hooks of its first version have returned.
  std::atomic<bool> is_preloaded = false;
  ReservedVersions reserved_versions;
  NameHashes removed_globals;  ///< The globals that an earlier version defined and the current version does not.

 private:
  struct KernelKey {
    std::string name;
    /// A copy: the shared library that named the types may be closed.
    std::optional<std::vector<ArgumentType>> signature;

    auto operator<=>(const KernelKey&) const = default;
  };
  struct GlobalKey {
    std::string name;
    GlobalType type;

    auto operator<=>(const GlobalKey&) const = default;
  };

  std::shared_ptr<ContextState> context_;
  std::shared_ptr<ModuleState> module_;
  std::mutex slot_mutex_;  ///< Guards the two maps under the shared reload lock.
  std::map<KernelKey, std::weak_ptr<KernelSlot>> kernel_slots_;
  std::map<GlobalKey, std::weak_ptr<ResourceSlot>> global_slots_;
};

using InstancePointer = std::shared_ptr<PluginInstance>;

}  // namespace cumod::detail
