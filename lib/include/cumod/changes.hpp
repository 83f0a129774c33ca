#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <cumod/error.hpp>

namespace cumod {

/// A global that has its initial value in the new version after a reload, or some of whose fields do.
struct ResetGlobal {
  std::string name;    ///< The global's name in the source.
  std::string reason;  ///< Why the value, or each such field, was not migrated, as text for a person to read.
};

/// A global of another plugin that points into a replaced version. That version stays allocated until a later reload
/// finds no such pointer, but writes through the pointer do not reach the current version.
struct StalePointer {
  std::string plugin;         ///< The plugin that defines `global`.
  std::string global;         ///< The name of the global that holds the pointer.
  std::uint64_t version = 0;  ///< The version of the replaced plugin that `global` points into.

  /// Returns whether all members of `left` and `right` are equal.
  friend bool operator==(const StalePointer& left, const StalePointer& right) = default;
};

/// A reload that took effect in all contexts of a plugin.
struct Replacement {
  std::string plugin;                          ///< The plugin's name.
  std::uint64_t version = 0;                   ///< The new version's number. The first loaded version is 1.
  std::vector<ResetGlobal> reset;              ///< The globals whose values were not migrated.
  std::vector<StalePointer> stale_pointers{};  ///< The pointers into any replaced version of `plugin`.
};

/// A version of a plugin that failed to load, or that a contract, a handle in use or a hook refused.
struct Refusal {
  std::string plugin;  ///< The plugin's name.
  Error error;         ///< The cause.
};

/// A replaced version that a captured graph or a non-reloadable handle keeps loaded.
struct HeldVersion {
  std::string plugin;         ///< The plugin's name.
  std::uint64_t version = 0;  ///< The replaced version's number.
  std::string context;        ///< The `Context::name` of the context in which the version is loaded.
};

/// The result of `Registry::refresh`. A plugin that is not loaded appears only in `added` or `removed`.
struct Changes {
  std::vector<std::string> added;      ///< The plugins whose first file appeared.
  std::vector<std::string> removed;    ///< The plugins whose last file was deleted. A loaded plugin stays loaded.
  std::vector<Replacement> replaced;   ///< The reloads that took effect.
  std::vector<Refusal> refused;        ///< The new versions that were refused. The running versions stay loaded.
  std::vector<std::string> postponed;  ///< The plugins with a staged version, which the next refresh retries.
  std::vector<HeldVersion> held;       ///< The result of `Registry::held_versions`, if `replaced` is not empty.

  /// Returns whether `added`, `removed`, `replaced` and `refused` are all empty.
  [[nodiscard]] bool empty() const { return added.empty() && removed.empty() && replaced.empty() && refused.empty(); }
};

}  // namespace cumod
