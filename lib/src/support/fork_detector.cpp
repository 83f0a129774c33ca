#include "support/fork_detector.hpp"

#include <pthread.h>

#include <atomic>

namespace cumod::detail {
namespace {

/// Incremented in each child.
std::atomic<unsigned> fork_count = 0;

}  // namespace

ForkDetector::ForkDetector() : initial_fork_count_(fork_count) {
  [[maybe_unused]] static const int status = ::pthread_atfork(nullptr, nullptr, [] { ++fork_count; });
}

bool ForkDetector::is_forked_child() const noexcept {
  return fork_count.load(std::memory_order_relaxed) != initial_fork_count_;
}

}  // namespace cumod::detail
