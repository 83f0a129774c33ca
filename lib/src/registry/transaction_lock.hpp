#pragma once

#include <mutex>

namespace cumod::detail {

/// Serializes the operations that load or unload plugins or run hooks. There is one recursive lock for all registries,
/// so a hook may use any of them. It is the first in the lock order, which registry_state.hpp lists.
class TransactionLock {
 public:
  /// If `may_block` is false and another thread owns the lock, returns without the lock.
  explicit TransactionLock(bool may_block = true);
  TransactionLock(const TransactionLock&) = delete;
  TransactionLock& operator=(const TransactionLock&) = delete;
  ~TransactionLock();

  bool owns_lock() const { return lock_.owns_lock(); }
  static bool is_held_by_this_thread();

 private:
  std::unique_lock<std::recursive_mutex> lock_;
};

}  // namespace cumod::detail
