#pragma once

#include <cumod/memory.hpp>
#include <cumod/types.hpp>

#include "context/reload_lock.hpp"
#include "memory/native_module.hpp"
#include "support/error.hpp"

namespace cumod::detail {

/// A buffer, global, texture or surface.
struct Resource {
  enum class Kind { buffer, pinned_buffer, global, texture, surface };

  std::shared_ptr<ContextState> context;
  Kind kind = Kind::buffer;
  std::uint64_t value = 0;  ///< The kernel argument: an address, or a texture or surface object.
  std::size_t size_bytes = 0;
  const NativeModule* module = nullptr;  ///< Of a global.
  const GlobalInfo* info = nullptr;
  const VariableInfo* variable = nullptr;  ///< The type of the whole global, if it is known.
  CUdeviceptr variable_address = 0;        ///< Of the whole global.
  ResourceUsage* usage = nullptr;          ///< Of the whole allocation, array or module.

  ResourceUsage& get_usage() const { return *usage; }
  bool is_in_space(Space space) const { return info != nullptr && info->space == space; }
  /// Returns whether kernels of `other` can access the resource. If so, it counts as used by `other`.
  bool is_accessible_from(const ContextState& other) const {
    return context.get() == &other || (context->is_alive() && is_accessible_across_contexts(other));
  }

  /// Makes the release wait for the streams of `other` too.
  void mark_used_by(const ContextState& other) const {
    if (!context->shares_memory_with(other)) usage->is_cross_context = true;
  }
  /// Throws `invalid_argument` for a `const` variable.
  void check_writable() const {
    if (variable != nullptr && variable->is_const) throw_not_writable();
  }
  /// Returns `value` for the application, whose own work may access the resource from now on.
  std::uint64_t expose() const;

  /// Returns a phrase for messages, such as "a buffer of 40 bytes" or "weights in filters.fatbin".
  std::string describe() const;

  /// Returns the offset of `range` in bytes. Throws `invalid_argument` if `range` is out of bounds.
  std::size_t check_bounds(const ElementRange& range) const {
    std::size_t end = 0;
    if (__builtin_add_overflow(range.first, range.count, &end) ||
        __builtin_mul_overflow(end, range.element_bytes, &end) ||
        (range.is_whole ? end != size_bytes : end > size_bytes)) {
      throw_out_of_range(range);
    }
    return range.first * range.element_bytes;
  }

 private:
  bool is_accessible_across_contexts(const ContextState& other) const;
  [[noreturn, gnu::cold]] void throw_not_writable() const;
  [[noreturn, gnu::cold]] void throw_out_of_range(const ElementRange& range) const;
};

using ResourcePointer = std::shared_ptr<const Resource>;

/// A resource that is not part of another.
struct TrackedResource : Resource {
  TrackedResource(std::shared_ptr<ContextState> owner, Kind resource_kind, std::size_t resource_bytes) {
    context = std::move(owner);
    kind = resource_kind;
    size_bytes = resource_bytes;
    usage = &usage_;
  }
  TrackedResource(const TrackedResource&) = delete;
  TrackedResource& operator=(const TrackedResource&) = delete;

 private:
  ResourceUsage usage_;
};

/// The shared state of a handle. If `is_reloadable` is set, a reload replaces `current` under the exclusive reload
/// lock.
template <class T>
struct Slot {
  std::shared_ptr<const T> current;
  bool is_reloadable = false;

  /// The result is valid while `reload_lock` exists.
  const std::shared_ptr<const T>& get(SharedReloadLock& reload_lock) const {
    if (is_reloadable) reload_lock.lock();
    return current;
  }
};

struct ResourceSlot : Slot<Resource> {};

}  // namespace cumod::detail
