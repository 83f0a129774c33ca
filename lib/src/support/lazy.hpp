#pragma once

#include <atomic>
#include <mutex>
#include <optional>

namespace cumod::detail {

/// A value that the first caller computes while others wait. If computing throws, the next caller tries again.
template <class T>
class Lazy {
 public:
  template <class Compute>
  T& get(Compute&& compute) const {
    if (!ready_.load(std::memory_order_acquire)) {
      const std::scoped_lock lock(mutex_);
      if (!value_) value_.emplace(compute());
      ready_.store(true, std::memory_order_release);
    }
    return *value_;
  }

  /// Returns the value, or null if it has not been computed.
  T* peek() const { return ready_.load(std::memory_order_acquire) ? &*value_ : nullptr; }

 private:
  mutable std::atomic<bool> ready_ = false;
  mutable std::mutex mutex_;
  mutable std::optional<T> value_;
};

}  // namespace cumod::detail
