#pragma once

#include <string>
#include <vector>

#include "registry/contract_list.hpp"
#include "registry/hook_list.hpp"
#include "registry/idle_probe.hpp"
#include "registry/plugin_scanner.hpp"
#include "registry/plugin_table.hpp"
#include "registry/retired_versions.hpp"

namespace cumod::detail {

enum class RefreshMode {
  blocking,      ///< A swap waits for locks and for running work.
  non_blocking,  ///< A swap that would wait is postponed.
};

/// Decides for each staged candidate whether it is swapped in, refused or postponed, and runs a `ReloadTransaction` for
/// each swap. Thread-safe.
class PluginReloader {
 public:
  PluginReloader(PluginTable& table, const ContractList& contracts, HookList& hooks, PluginScanner& scanner,
                 IdleProbe& idle_probe)
      : table_(table), contracts_(contracts), hooks_(hooks), scanner_(scanner), idle_probe_(idle_probe) {}

  /// Implements `Registry::refresh` or `Registry::try_refresh`, depending on `mode`.
  [[nodiscard]] Changes refresh(RefreshMode mode);
  [[nodiscard]] std::vector<HeldVersion> list_held_versions() { return retired_versions_.list_held_versions(); }

 private:
  /// Swaps in or refuses the candidate of `plugin`. Returns false if the swap is postponed.
  bool try_reload(const std::string& plugin, RefreshMode mode, Changes& changes);
  /// Swaps the instances of `plugin` whose code differs from `candidate`, and adds the result to `changes`. Returns
  /// false if the swap is postponed. Throws the error that refuses `candidate`.
  bool try_swap(const std::string& plugin, CandidateVersion& candidate, RefreshMode mode, Changes& changes);
  bool must_postpone(const PluginInstance& instance, RefreshMode mode);

  PluginTable& table_;
  const ContractList& contracts_;
  HookList& hooks_;
  PluginScanner& scanner_;
  IdleProbe& idle_probe_;
  RetiredVersions retired_versions_;
};

}  // namespace cumod::detail
