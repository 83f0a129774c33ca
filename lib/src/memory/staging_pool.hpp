#pragma once

#include "context/deferred_release.hpp"
#include "support/range_allocator.hpp"

namespace cumod::detail {

class StagingPool;

/// Exclusive use of pinned memory of a `StagingPool`, which must outlive it. The memory is reused only after the work
/// that `StreamTracker::record_use` recorded during the lease has completed.
class StagingLease {
 public:
  StagingLease(StagingLease&& other) noexcept
      : pool_(std::exchange(other.pool_, nullptr)),
        data_(other.data_),
        size_bytes_(other.size_bytes_),
        begin_(other.begin_) {}
  StagingLease& operator=(StagingLease&&) = delete;
  ~StagingLease();

  std::byte* data() const { return data_; }

  /// Notes that no queued work accesses the memory, now or later.
  void mark_idle() { begin_.reset(); }

 private:
  friend class StagingPool;
  StagingLease(StagingPool& pool, std::byte* data, std::size_t size_bytes)
      : pool_(&pool), data_(data), size_bytes_(size_bytes) {}

  StagingPool* pool_;
  std::byte* data_;
  std::size_t size_bytes_;
  std::optional<Epoch> begin_ = advance_epoch();
};

/// The pinned memory through which one context and its green contexts transfer pageable data. It never exceeds
/// 256 MiB.
class StagingPool {
 public:
  enum class Duration {
    call,       ///< The lease ends before the current call returns.
    unbounded,  ///< The application decides when it ends. Such leases cannot take all the memory.
  };

  /// Values of up to this size share a lease.
  static constexpr std::size_t max_shared_bytes = 4 << 10;

  explicit StagingPool(WorkTracker& work);

  /// Blocks for earlier transfers if those hold the whole budget. Returns nothing if other leases do, or if
  /// `size_bytes` alone exceeds it.
  std::optional<StagingLease> acquire(std::size_t size_bytes, Duration duration);

  /// A cheaper `acquire` for a value of up to `max_shared_bytes` during one call. Returns null if the pool is
  /// exhausted.
  std::shared_ptr<std::byte> acquire_shared(std::size_t size_bytes);

  /// Waits for pending transfers and frees all memory without a lease. The root context must be current.
  void release_memory();

 private:
  friend class StagingLease;
  using Queue = DeferredReleaseQueue<std::byte*>;

  std::byte* allocate(std::size_t size_bytes);
  std::byte* try_allocate(std::size_t size_bytes);
  std::byte* try_grow(std::size_t size_bytes, std::size_t max_capacity_bytes);
  void end_lease(const StagingLease& lease) noexcept;
  void deallocate(std::byte* data, std::size_t size_bytes) noexcept;

  WorkTracker& work_;
  Queue queue_;
  std::atomic<std::size_t> leased_bytes_ = 0;
  std::mutex growth_mutex_;  ///< Held while memory is pinned, which a drop must not wait for.
  std::mutex mutex_;         ///< Guards all below.
  RangeAllocator ranges_;
  std::size_t slab_used_bytes_ = 0;
  std::shared_ptr<StagingLease> slab_;  ///< The lease that `acquire_shared` divides.
};

}  // namespace cumod::detail
