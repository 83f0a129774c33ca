#pragma once

#include <atomic>
#include <thread>

#include "support/bytes.hpp"

namespace cumod::detail {

/// `memcpy` on several threads, because one core copies more slowly than PCIe. The worker threads exist only while
/// this object does, so none is left at `fork` or `dlclose`, and they inherit the caller's CPU affinity.
class ParallelCopier {
 public:
  /// Starts as many workers as `total_bytes`, the sum of all copies, amortizes and the CPU affinity allows.
  explicit ParallelCopier(std::size_t total_bytes);
  ParallelCopier(const ParallelCopier&) = delete;
  ParallelCopier& operator=(const ParallelCopier&) = delete;
  ~ParallelCopier();

  /// Blocks until `source` has been copied to `destination`.
  void copy(std::byte* destination, ByteSpan source);

  /// Includes the calling thread.
  unsigned get_thread_count() const { return thread_count_; }

 private:
  std::jthread start_worker(unsigned index) noexcept;
  void run_worker(unsigned index);
  bool try_copy_part();

  unsigned thread_count_;
  std::byte* destination_ = nullptr;
  ByteSpan source_;
  std::atomic<int> unclaimed_parts_ = 0;  ///< Negative when the workers must exit.
  std::atomic<int> unfinished_parts_ = 0;
  std::jthread first_worker_;
};

/// One copy, on as many threads as its size amortizes.
inline void parallel_copy(std::byte* destination, ByteSpan source) {
  ParallelCopier(source.size()).copy(destination, source);
}

}  // namespace cumod::detail
