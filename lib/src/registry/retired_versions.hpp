#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "registry/reserved_versions.hpp"

namespace cumod::detail {

/// Tracks, without owning them, the replaced versions of a registry's plugins. Thread-safe.
class RetiredVersions {
 public:
  /// Tracks the modules of `reservation`, which `list_held_versions` reports as `description`.
  void add(HeldVersion description, const std::shared_ptr<const ReservedVersion>& reservation);
  /// Returns the versions that a captured graph or a non-reloadable handle keeps loaded, and stops tracking the others.
  [[nodiscard]] std::vector<HeldVersion> list_held_versions();

 private:
  struct Entry {
    HeldVersion description;
    std::vector<std::weak_ptr<const LoadedModule>> units;
    std::weak_ptr<const ReservedVersion> reservation;

    /// Returns whether anything other than `reservation` keeps the version loaded.
    bool is_held() const;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace cumod::detail
