#pragma once

#include <map>
#include <optional>

#include <cumod/changes.hpp>

#include "module/module_state.hpp"
#include "registry/address_ranges.hpp"

namespace cumod::detail {

enum class MigrationRule { keep, reset };

/// The rules that `Registry::keep_on_reload` and `Registry::reset_on_reload` set for the globals of one plugin.
class MigrationRules {
 public:
  void set_rule(const std::string& global, MigrationRule rule);
  [[nodiscard]] std::optional<MigrationRule> find_rule(const std::string& global) const;

 private:
  std::map<std::string, MigrationRule> rules_;  ///< By canonical name.
};

/// The sorted hashes of global names. Hashes keep the list small if each version of a plugin has new names.
using NameHashes = std::vector<std::size_t>;

struct MigrationResult {
  AddressRanges old_addresses;  ///< All variables of the old version, including the compiler's strings and tables.
  NameHashes removed_names;     ///< The globals that any earlier version defined and the new version does not.
};

/// Copies the values of the globals of `old_module` to `new_module`, and appends the globals that keep their initial
/// value to `reset`. Both modules must be idle. `removed_names` is the result of the migration into `old_module`.
MigrationResult migrate_globals(const ModuleState& old_module, const ModuleState& new_module,
                                const MigrationRules& rules, const NameHashes& removed_names,
                                std::vector<ResetGlobal>& reset);

}  // namespace cumod::detail
