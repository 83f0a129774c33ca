#include "context/reload_lock.hpp"

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "driver/driver.hpp"
#include "support/no_destructor.hpp"

namespace cumod::detail {
namespace {

constexpr std::uint32_t exclusive_flag = 1U << 31U;
constexpr std::chrono::milliseconds non_blocking_timeout(1);

/// The number of shared owners, plus `exclusive_flag`.
std::atomic<std::uint32_t> lock_state = 0;
thread_local int recursion_depth = 0;

std::mutex& get_exclusive_mutex() {
  static const NoDestructor<std::mutex> mutex;
  return *mutex;
}

void unlock_shared() {
  if (lock_state.fetch_sub(1, std::memory_order_release) == exclusive_flag + 1) lock_state.notify_all();
}

}  // namespace

void SharedReloadLock::lock() {
  if (is_locked_) return;
  while (recursion_depth == 0 && (lock_state.fetch_add(1, std::memory_order_acquire) & exclusive_flag) != 0) {
    unlock_shared();
    if (is_in_forked_child()) throw_missing_entry_point("", 0);
    const std::scoped_lock wait_for_exclusive_owner(get_exclusive_mutex());
  }
  ++recursion_depth;
  is_locked_ = true;
}

void SharedReloadLock::unlock() noexcept {
  if (--recursion_depth == 0) unlock_shared();
}

ExclusiveReloadLock::ExclusiveReloadLock(bool may_block) : exclusive_lock_(get_exclusive_mutex()) {
  const auto deadline = std::chrono::steady_clock::now() + non_blocking_timeout;
  for (std::uint32_t observed = lock_state.fetch_or(exclusive_flag) | exclusive_flag; observed != exclusive_flag;
       observed = lock_state.load()) {
    if (may_block) {
      lock_state.wait(observed);
    } else if (std::chrono::steady_clock::now() < deadline) {
      std::this_thread::yield();
    } else {
      lock_state.fetch_and(~exclusive_flag);
      exclusive_lock_.unlock();
      return;
    }
  }
  ++recursion_depth;
}

ExclusiveReloadLock::~ExclusiveReloadLock() {
  if (!owns_lock()) return;
  --recursion_depth;
  lock_state.fetch_and(~exclusive_flag);
}

}  // namespace cumod::detail
