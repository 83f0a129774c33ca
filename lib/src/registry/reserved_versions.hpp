#pragma once

#include <cumod/changes.hpp>

#include "module/module_state.hpp"
#include "registry/address_ranges.hpp"

namespace cumod::detail {

/// A replaced version that stays loaded, so that the driver does not reuse memory to which a stale pointer may exist.
struct ReservedVersion {
  /// `file_bytes` is the host memory that the module's code retains.
  ReservedVersion(std::uint64_t version_number, const ModuleState& module, AddressRanges variable_addresses,
                  std::size_t file_bytes);

  std::uint64_t number;
  std::vector<std::shared_ptr<const LoadedModule>> units;
  AddressRanges addresses;
  std::size_t size_bytes;      ///< The total size of its variables, code and files.
  bool is_referenced = false;  ///< Whether the last search found a pointer into it.
};

/// A plugin's name, and its module in one context.
struct NamedModule {
  std::string plugin;
  std::shared_ptr<const ModuleState> module;
};

/// The replaced versions of one plugin in one context. Kernels can store an address anywhere, so every version is
/// reserved until it falls outside the bounds.
class ReservedVersions {
 public:
  static constexpr std::size_t max_count = 32;
  static constexpr std::size_t max_total_bytes = std::size_t{256} << 20U;
  /// Larger globals of other plugins are not searched, which bounds the time that each adds to a swap.
  static constexpr std::size_t max_searched_global_bytes = std::size_t{1} << 20U;

  /// Adds the globals of `other_modules` that point into `newest` or into a reserved version to `stale_pointers`, and
  /// marks those versions as referenced. `other_modules` must share memory with `context`, and be idle.
  void find_stale_pointers(ReservedVersion& newest, ContextState& context,
                           const std::vector<NamedModule>& other_modules, std::vector<StalePointer>& stale_pointers);

  /// Adds `newest`, even if it alone exceeds `max_total_bytes`.
  void add(std::shared_ptr<ReservedVersion> newest);

  /// Reserves a version that was rolled back after its hooks had started, because they may have stored its addresses.
  /// The reservation lasts until the hooks have run for another version. Ignores a version that exceeds
  /// `max_total_bytes`.
  void add_refused(ReservedVersion refused);

  /// Releases the oldest unreferenced versions that exceed the bounds, except for the latest `exempt_count`.
  void trim(std::size_t exempt_count);

 private:
  std::vector<std::shared_ptr<ReservedVersion>> versions_;  ///< The newest is first.
  std::optional<ReservedVersion> refused_;
};

}  // namespace cumod::detail
