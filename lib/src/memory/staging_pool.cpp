#include "memory/staging_pool.hpp"

#include <bit>

#include "support/bytes.hpp"
#include "support/poll.hpp"

namespace cumod::detail {
namespace {

constexpr std::size_t budget_bytes = std::size_t{256} << 20U;
constexpr std::size_t unbounded_lease_budget_bytes = std::size_t{192} << 20U;
/// Enough to keep the bus busy. More is pinned only if transfers stall for `growth_delay`, as behind a long kernel.
constexpr std::size_t working_set_bytes = 32 << 20;
constexpr std::chrono::milliseconds growth_delay(1);
constexpr std::size_t min_segment_bytes = 2 << 20;
constexpr std::size_t slab_bytes = 64 << 10;
constexpr std::size_t alignment_bytes = 64;

}  // namespace

StagingLease::~StagingLease() {
  if (pool_ != nullptr && !is_in_forked_child()) pool_->end_lease(*this);
}

StagingPool::StagingPool(WorkTracker& work)
    : work_(work), queue_(work, [this](std::span<Queue::Entry> entries) {
        for (const Queue::Entry& entry : entries) deallocate(entry.item, entry.size_bytes);
      }) {}

std::optional<StagingLease> StagingPool::acquire(std::size_t size_bytes, Duration duration) {
  size_bytes = round_up(std::max<std::size_t>(size_bytes, 1), alignment_bytes);
  if (leased_bytes_ + size_bytes > (duration == Duration::call ? budget_bytes : unbounded_lease_budget_bytes))
    return std::nullopt;
  std::byte* const data = allocate(size_bytes);
  if (data == nullptr) return std::nullopt;
  leased_bytes_ += size_bytes;
  return StagingLease(*this, data, size_bytes);
}

std::shared_ptr<std::byte> StagingPool::acquire_shared(std::size_t size_bytes) {
  size_bytes = round_up(size_bytes, alignment_bytes);
  if (const std::scoped_lock lock(mutex_); slab_ && slab_used_bytes_ + size_bytes <= slab_bytes)
    return {slab_, slab_->data() + std::exchange(slab_used_bytes_, slab_used_bytes_ + size_bytes)};
  std::optional<StagingLease> lease = acquire(slab_bytes, Duration::call);
  if (!lease) return nullptr;
  auto slab = std::make_shared<StagingLease>(std::move(*lease));
  const std::scoped_lock lock(mutex_);
  slab_.swap(slab);  // The previous lease ends after the lock is released.
  slab_used_bytes_ = size_bytes;
  return {slab_, slab_->data()};
}

std::byte* StagingPool::allocate(std::size_t size_bytes) {
  std::byte* data = queue_.should_collect() ? nullptr : try_allocate(size_bytes);
  if (data != nullptr) return data;
  const RelaxedCaptureContextScope scope(work_.get_root());
  const auto collect_and_allocate = [&] {
    queue_.collect();
    return (data = try_allocate(size_bytes)) != nullptr;
  };
  if (collect_and_allocate() || (data = try_grow(size_bytes, working_set_bytes)) != nullptr) return data;
  if (queue_.get_backlog().size_bytes >= size_bytes && poll_for(growth_delay, collect_and_allocate)) return data;
  data = try_grow(size_bytes, budget_bytes);
  while (data == nullptr && !collect_and_allocate() && queue_.wait_for_release()) continue;
  return data;
}

std::byte* StagingPool::try_allocate(std::size_t size_bytes) {
  const std::scoped_lock lock(mutex_);
  return std::bit_cast<std::byte*>(ranges_.allocate(size_bytes).value_or(0));
}

/// Pins a segment, if one for `size_bytes` keeps the capacity within `max_capacity_bytes`, and allocates from it.
std::byte* StagingPool::try_grow(std::size_t size_bytes, std::size_t max_capacity_bytes) {
  const std::scoped_lock growth_lock(growth_mutex_);
  std::unique_lock lock(mutex_);
  const std::size_t capacity_bytes = ranges_.get_capacity_bytes();
  lock.unlock();
  const std::size_t required_bytes = round_up(size_bytes, min_segment_bytes);
  if (capacity_bytes + required_bytes > max_capacity_bytes) return nullptr;
  const std::size_t segment_bytes =
      std::clamp(std::min(capacity_bytes, working_set_bytes), required_bytes, max_capacity_bytes - capacity_bytes);
  void* segment = nullptr;
  const CUresult result = cuda().cuMemHostAlloc.call_unchecked(&segment, segment_bytes, CU_MEMHOSTALLOC_DEVICEMAP);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;  // The transfer falls back to pageable memory.
  cuda().cuMemHostAlloc.check(result);
  lock.lock();
  ranges_.add_segment(std::bit_cast<RangeAllocator::Address>(segment), segment_bytes);
  return std::bit_cast<std::byte*>(ranges_.allocate(size_bytes).value());
}

void StagingPool::end_lease(const StagingLease& lease) noexcept {
  leased_bytes_ -= lease.size_bytes_;
  if (lease.begin_) {
    const Lifetime lifetime = work_.end_internal_lifetime(*lease.begin_);
    if (lifetime.has_pending_work) return queue_.enqueue(lease.data_, lease.size_bytes_, lifetime);
  }
  deallocate(lease.data_, lease.size_bytes_);
}

void StagingPool::deallocate(std::byte* data, std::size_t size_bytes) noexcept {
  try {
    const std::scoped_lock lock(mutex_);
    ranges_.deallocate(std::bit_cast<RangeAllocator::Address>(data), size_bytes);
  } catch (const std::bad_alloc&) {
    log(LogLevel::warn, "{} bytes of staging memory stay unused until their context ends.", size_bytes);
  }
}

void StagingPool::release_memory() {
  std::unique_lock lock(mutex_);
  std::shared_ptr<StagingLease> slab = std::move(slab_);
  lock.unlock();
  slab.reset();
  queue_.drain(ExposedPolicy::always);
  while (true) {
    lock.lock();
    const std::optional<RangeAllocator::Address> segment = ranges_.remove_free_segment();
    lock.unlock();
    if (!segment) return;
    cuda().cuMemFreeHost.call_unchecked(std::bit_cast<void*>(*segment));
  }
}

}  // namespace cumod::detail
