#pragma once

#include <mutex>
#include <utility>

#include "support/no_destructor.hpp"
#include "support/scope_exit.hpp"

namespace cumod::detail {

/// Locks the process-wide `T`. Static destruction resets the value, so that `dlclose` leaks nothing, but keeps it
/// usable.
template <class T>
class LockedSingleton {
 public:
  T* operator->() const { return &shared_.value; }

 private:
  struct Shared {
    std::mutex mutex;
    T value;
  };

  static Shared& get_instance() {
    static const NoDestructor<Shared> shared;
    static const ScopeExit reset([] {
      T last;
      // After a fork, the thread that holds the lock may be gone.
      if (const std::unique_lock lock(shared->mutex, std::try_to_lock); lock) std::swap(last, shared->value);
    });
    return *shared;
  }

  Shared& shared_ = get_instance();
  std::scoped_lock<std::mutex> lock_{shared_.mutex};
};

}  // namespace cumod::detail
