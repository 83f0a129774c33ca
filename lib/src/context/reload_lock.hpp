#pragma once

#include <mutex>

namespace cumod::detail {

// Reloadable handles may be used only under the reload lock, which a swap holds exclusively. There is one lock in the
// process, so a call that uses several such handles cannot deadlock.

/// Holds the reload lock in shared mode from `lock` until it is destroyed. It is re-entrant, also for the thread that
/// holds the lock exclusively.
class SharedReloadLock {
 public:
  SharedReloadLock() = default;
  SharedReloadLock(const SharedReloadLock&) = delete;
  SharedReloadLock& operator=(const SharedReloadLock&) = delete;
  ~SharedReloadLock() {
    if (is_locked_) unlock();
  }

  /// Blocks while another thread holds the lock exclusively.
  void lock();

 private:
  static void unlock() noexcept;
  bool is_locked_ = false;
};

/// Acquires the reload lock exclusively. Blocks until all shared owners release it; the caller must not be one.
class ExclusiveReloadLock {
 public:
  /// If `may_block` is false, waits only long enough for launches in progress to return. Check `owns_lock` then.
  explicit ExclusiveReloadLock(bool may_block);
  ExclusiveReloadLock(const ExclusiveReloadLock&) = delete;
  ExclusiveReloadLock& operator=(const ExclusiveReloadLock&) = delete;
  ~ExclusiveReloadLock();

  bool owns_lock() const { return exclusive_lock_.owns_lock(); }

 private:
  std::unique_lock<std::mutex> exclusive_lock_;
};

}  // namespace cumod::detail
