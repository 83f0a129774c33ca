#pragma once

#include "kernel/triton_variant.hpp"

namespace cumod::detail {

/// What the handle of a Triton kernel refers to: the variants among which each launch selects. As a `LoadedKernel` it
/// describes the first variant, and is never launched itself. Thread-safe.
class TritonLauncher : public LoadedKernel {
 public:
  /// `kernels` is not empty, and ordered by preference. Their context must be current. Throws `does_not_fit`.
  explicit TritonLauncher(const std::vector<std::shared_ptr<const LoadedKernel>>& kernels);

  /// Returns whether the grid of `launch` has no programs, so that the launch does nothing.
  static bool has_empty_grid(const Launch& launch) {
    return std::min({launch.grid.x, launch.grid.y, launch.grid.z}) == 0;
  }

  /// Returns the first variant that accepts `arguments`. Throws `invalid_argument` or `wrong_context`.
  const LoadedVariant& select_variant(std::span<const Argument> arguments, SharedReloadLock& reload_lock) const;

  /// Queues the variant that `arguments` select in `stream`, with scratch memory from the pool.
  void launch_variant(const Launch& launch, StreamRef stream, std::span<const Argument> arguments,
                      SharedReloadLock& reload_lock) const;

  std::size_t get_variant_count() const { return entries_.size(); }
  const LoadedVariant& get_variant(std::size_t index) const { return *entries_[index].variant; }

  /// Returns, as a clause, why a launch that works with this kernel might fail or need another grid with `next`.
  std::optional<std::string> find_difference(const TritonLauncher& next) const;

 private:
  struct Entry {
    std::unique_ptr<LoadedVariant> variant;
    /// The variants that read the same argument as another element type.
    std::vector<const LoadedVariant*> alternatives;
  };

  static bool is_best_type_match(const Entry& entry, std::span<const Argument> arguments);
  [[noreturn, gnu::cold]] void throw_no_variant(std::span<const Argument> arguments) const;

  std::vector<Entry> entries_;
};

}  // namespace cumod::detail
