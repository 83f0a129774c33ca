#pragma once

#include <atomic>
#include <type_traits>

namespace cumod::detail {

/// Raises `target` to `value`. Writes nothing if `target` is not lower.
template <class T>
void atomic_fetch_max(std::atomic<T>& target, std::type_identity_t<T> value) {
  for (T current = target.load(std::memory_order_relaxed);
       current < value && !target.compare_exchange_weak(current, value);)
    continue;
}

}  // namespace cumod::detail
