#pragma once

#include <span>
#include <string>
#include <vector>

#include <cumod/contract.hpp>

#include "registry/plugin_table.hpp"

namespace cumod::detail {

/// Throws `plugin_refused`, listing every violation, unless the `units` of `plugin` satisfy `requirements`. The
/// required symbols must also keep the layouts that they have in `loaded_units`, the version that `units` would
/// replace.
void check_contract(const std::string& plugin, std::span<const CodePointer> units, const Requirements& requirements,
                    std::span<const CodePointer> loaded_units = {});

/// The contracts that `Registry::require` registered. The transaction lock guards the list.
class ContractList {
 public:
  explicit ContractList(const PluginTable& table) : table_(table) {}

  /// Acquires the transaction lock, and adds `requirements` for the plugins in `filter`. Throws `plugin_refused`, and
  /// has no effect, if a loaded plugin violates `requirements`.
  void add_contract(PluginFilter filter, Requirements requirements);
  /// Calls `check_contract` for each contract that applies to `plugin`. Requires the transaction lock.
  void check_plugin(const std::string& plugin, std::span<const CodePointer> units,
                    std::span<const CodePointer> loaded_units = {}) const;

 private:
  struct Entry {
    PluginFilter filter;
    Requirements requirements;
  };

  const PluginTable& table_;
  std::vector<Entry> entries_;
};

}  // namespace cumod::detail
