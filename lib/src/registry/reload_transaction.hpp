#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "registry/hook_list.hpp"
#include "registry/plugin_table.hpp"
#include "registry/retired_versions.hpp"

namespace cumod::detail {

/// Replaces the current version of one plugin by a candidate, in all of the given instances or in none. The caller
/// holds the transaction lock, and the reload lock exclusively, for the lifetime of this object.
class ReloadTransaction {
 public:
  /// `plugin` must be loaded.
  ReloadTransaction(const std::string& plugin, CandidateVersion& candidate, PluginTable& table, HookList& hooks,
                    RetiredVersions& retired_versions);

  /// Loads the candidate into the contexts of `instances`, migrates the globals, rebinds the handles and runs the
  /// hooks. Blocks for the running work of those contexts. If it throws, every instance has its previous version.
  [[nodiscard]] Replacement run(const std::vector<InstancePointer>& instances) &&;

 private:
  struct InstanceSwap {
    PluginInstance& instance;
    std::shared_ptr<ModuleState> old_module;
    std::shared_ptr<ModuleState> new_module;
    std::shared_ptr<ReservedVersion> reservation{};  ///< Keeps `old_module` loaded after the commit.
    NameHashes removed_globals{};
  };

  void load_new_module(PluginInstance& instance);
  void migrate_all_globals();
  void activate_new_version();
  void find_stale_pointers();
  void roll_back();
  void commit();
  /// Returns the modules of the other plugins that share memory with `context`.
  std::vector<NamedModule> list_other_modules(const ContextState& context) const;

  const std::string& plugin_;
  CandidateVersion& candidate_;
  PluginTable& table_;
  HookList& hooks_;
  RetiredVersions& retired_versions_;
  const SnapshotPointer old_snapshot_;
  const std::uint64_t old_version_number_;
  const std::vector<InstancePointer> initial_instances_;  ///< Includes those that need no swap.
  std::vector<InstanceSwap> swaps_;
  Replacement result_;
};

}  // namespace cumod::detail
