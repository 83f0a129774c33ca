#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <limits>
#include <thread>

#include "support/bytes.hpp"

namespace cumod::detail {

/// Calls `is_done` until it returns true or `timeout` has elapsed, and returns its last result. It spins, then yields,
/// and then sleeps for a fraction of the elapsed time, so that a long wait leaves the core free.
template <class Predicate>
bool poll_for(std::chrono::duration<double> timeout, Predicate is_done) {
  using Seconds = std::chrono::duration<double>;
  constexpr Seconds spin_duration = std::chrono::microseconds(100);
  constexpr Seconds yield_duration = std::chrono::milliseconds(2);
  constexpr Seconds max_sleep = std::chrono::microseconds(500);
  const auto start = std::chrono::steady_clock::now();
  while (!is_done()) {
    const Seconds elapsed = std::chrono::steady_clock::now() - start;
    if (!(elapsed < timeout)) return false;
    if (elapsed > yield_duration) {
      std::this_thread::sleep_for(std::min({elapsed / 64, max_sleep, timeout - elapsed}));
    } else if (elapsed > spin_duration) {
      std::this_thread::yield();
    }
  }
  return true;
}

/// Returns whether no byte of `memory`, which a device writes concurrently, equals `sentinel`.
__attribute__((no_sanitize("thread"))) inline bool is_overwritten(ByteSpan memory, std::byte sentinel) {
  const volatile std::byte* const bytes = memory.data();
  std::size_t index = 0;
  while (index < memory.size() && bytes[index] != sentinel) ++index;
  return index == memory.size();
}

/// Blocks until a device has overwritten each `sentinel` byte of `memory`, or until `is_complete` returns true. That
/// slower test is made every few microseconds, so it detects faults and values that contain `sentinel`.
template <class Predicate>
void poll_until_overwritten(ByteSpan memory, std::byte sentinel, Predicate is_complete) {
  constexpr std::chrono::microseconds query_interval(4);
  poll_for(std::chrono::duration<double>(std::numeric_limits<double>::infinity()), [&] {
    const auto next_query = std::chrono::steady_clock::now() + query_interval;
    do {
      if (is_overwritten(memory, sentinel)) return true;
    } while (std::chrono::steady_clock::now() < next_query);
    return is_complete();
  });
  std::atomic_thread_fence(std::memory_order_acquire);
}

}  // namespace cumod::detail
