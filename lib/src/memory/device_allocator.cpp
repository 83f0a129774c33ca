#include "memory/device_allocator.hpp"

#include "context/graph_user_object.hpp"

namespace cumod::detail {
namespace {

// The documented bound is 256 MiB plus twice the peak. Dropped arrays and modules take the rest of the 256 MiB.
constexpr std::size_t allocated_slack_bytes = 64 << 20;
constexpr std::size_t reserved_slack_bytes = 128 << 20;
/// The driver's pool grows and shrinks in steps of this size.
constexpr std::size_t pool_granularity_bytes = 32 << 20;

constexpr std::size_t max_dropped_count = 4096;
/// Up to here, dropped blocks wait for a request of their size. Beyond, the driver's pool merges and splits them.
constexpr Backlog max_cached{256, 32 << 20};
/// A block may be larger than the request by this fraction.
constexpr std::size_t max_waste_divisor = 8;

}  // namespace

DeviceAllocator::DeviceAllocator(WorkTracker& work, const Device& device)
    : work_(work), device_(device), queue_(work, [this](auto entries) { free_blocks(entries, std::nullopt); }) {}

std::optional<DeviceBlock> DeviceAllocator::take_cached(std::size_t size_bytes,
                                                        const std::optional<AllocationStream>& stream) {
  const auto cached = queue_.take_recent(max_cached.count, [&](const Queue::Entry& entry) {
    return entry.size_bytes >= size_bytes && entry.size_bytes - size_bytes <= size_bytes / max_waste_divisor &&
           (!entry.lifetime.has_pending_work || (stream && entry.lifetime.only_stream == stream->id));
  });
  if (!cached) return std::nullopt;
  add_in_use(cached->size_bytes);
  return DeviceBlock{cached->item, cached->size_bytes};
}

DeviceBlock DeviceAllocator::allocate(std::size_t size_bytes, const std::optional<AllocationStream>& stream) {
  const RelaxedCapture relaxed;
  DriverPool* const pool = get_pool();
  reclaim(size_bytes, pool != nullptr ? stream : std::nullopt);
  DeviceBlock block{0, size_bytes};
  if (pool != nullptr) {
    block.address = pool->allocate(size_bytes, stream ? std::optional(stream->handle) : std::nullopt);
  } else {
    const ContextScope scope(work_.get_root());
    block.address = call_for_result(cuda().cuMemAlloc, size_bytes);
  }
  add_in_use(size_bytes);
  return block;
}

void DeviceAllocator::deallocate(const DeviceBlock& block, const ResourceUsage& usage) noexcept {
  if (is_in_forked_child()) return;
  queue_.enqueue(block.address, block.size_bytes, work_.end_lifetime(usage));
  in_use_bytes_ -= block.size_bytes;
}

void DeviceAllocator::add_array(std::size_t size_bytes) {
  array_bytes_ += size_bytes;
  add_in_use(size_bytes);
}

void DeviceAllocator::remove_array(std::size_t size_bytes) noexcept {
  in_use_bytes_ -= size_bytes;
  array_bytes_ -= size_bytes;
}

void DeviceAllocator::add_in_use(std::size_t size_bytes) { atomic_fetch_max(peak_bytes_, in_use_bytes_ += size_bytes); }

/// Frees dropped blocks until they and a new block of `size_bytes` fit the bound.
void DeviceAllocator::reclaim(std::size_t size_bytes, const std::optional<AllocationStream>& stream) {
  collect_user_objects();
  if (stream && queue_.get_backlog().exceeds(max_cached)) {
    const auto is_in_stream = [&](const Queue::Entry& entry) { return entry.lifetime.only_stream == stream->id; };
    free_blocks(queue_.take_all(is_in_stream), stream->handle);
  }
  const std::size_t in_use_bytes = in_use_bytes_ + size_bytes;
  const Backlog limit{max_dropped_count,
                      allocated_slack_bytes + 2 * std::max<std::size_t>(peak_bytes_, in_use_bytes) - in_use_bytes};
  if (!queue_.should_collect() && !queue_.get_backlog().exceeds(limit)) return;
  queue_.collect();
  while (queue_.get_backlog().exceeds(limit)) {
    if (stream) {
      const std::vector<Queue::Entry> entries = queue_.take_after_wait(stream->handle);
      if (entries.empty()) return;
      free_blocks(entries, stream->handle);
    } else if (!queue_.wait_for_release()) {
      return;
    }
  }
}

void DeviceAllocator::free_blocks(std::span<const Queue::Entry> entries, std::optional<CUstream> stream) noexcept {
  DriverPool* const pool = find_pool();
  if (Epoch expected = no_epoch; stream && !entries.empty())
    first_stream_free_.compare_exchange_strong(expected, current_epoch);
  for (const Queue::Entry& entry : entries) {
    if (pool != nullptr) {
      pool->deallocate(entry.item, stream);
    } else {
      cuda().cuMemFree.call_unchecked(entry.item);
    }
  }
}

void DeviceAllocator::enforce_bound() {
  const std::size_t limit_bytes = reserved_slack_bytes + 2 * peak_bytes_;
  const RelaxedCaptureContextScope scope(work_.get_root());
  const std::size_t reserved_bytes = get_reserved_bytes();
  if (reserved_bytes <= checked_bytes_.exchange(reserved_bytes) || reserved_bytes <= limit_bytes) return;
  const std::size_t target_bytes = limit_bytes - pool_granularity_bytes;
  const std::size_t pool_target_bytes = target_bytes - std::min<std::size_t>(array_bytes_, target_bytes);
  if (DriverPool* pool = find_pool()) pool->trim(pool_target_bytes);
  if (get_reserved_bytes() > limit_bytes) release_cached(pool_target_bytes, ExposedPolicy::when_accumulated);
  checked_bytes_ = get_reserved_bytes();
}

void DeviceAllocator::trim(std::size_t max_cached_bytes) {
  const std::size_t in_use_bytes = in_use_bytes_;
  peak_bytes_ = in_use_bytes;
  if (get_reserved_bytes() <= in_use_bytes + max_cached_bytes) return;
  const std::size_t kept_bytes = max_cached_bytes - std::min(max_cached_bytes, pool_granularity_bytes);
  const std::size_t block_bytes = in_use_bytes - std::min<std::size_t>(array_bytes_, in_use_bytes);
  release_cached(kept_bytes == 0 ? 0 : block_bytes + kept_bytes, ExposedPolicy::always);
  checked_bytes_ = get_reserved_bytes();
}

void DeviceAllocator::release_cached(std::size_t max_reserved_bytes, ExposedPolicy policy) {
  queue_.drain(policy);
  DriverPool* const pool = find_pool();
  if (pool == nullptr) return;
  if (const Epoch begin = first_stream_free_.exchange(no_epoch); begin != no_epoch) {
    if (!work_.wait_for_work(work_.end_internal_lifetime(begin))) first_stream_free_ = begin;
  }
  pool->trim(max_reserved_bytes);
}

std::size_t DeviceAllocator::get_reserved_bytes() const {
  const DriverPool* const pool = find_pool();
  return pool != nullptr ? pool->get_reserved_bytes() + array_bytes_ : in_use_bytes_ + queue_.get_backlog().size_bytes;
}

void DeviceAllocator::enable_peer_access(int device_ordinal) {
  if (DriverPool* pool = get_pool()) pool->enable_access(device_ordinal);
}

void DeviceAllocator::close() {
  if (!work_.get_root().is_alive()) {
    if (DriverPool* pool = find_pool()) pool->destroy();
    return;
  }
  // Those buffers are freed with this allocator, when no event can be recorded any more.
  if (in_use_bytes_ != array_bytes_) work_.wait_for_work({.is_exposed = true});
  if (DriverPool* pool = find_pool()) pool->close();
}

bool DeviceAllocator::overlaps_dropped_block(CUdeviceptr address, std::size_t size_bytes) const {
  return queue_.contains([&](const Queue::Entry& entry) {
    return entry.item < address + size_bytes && address < entry.item + entry.size_bytes;
  });
}

DriverPool* DeviceAllocator::find_pool() const {
  const auto* pool = pool_.peek();
  return pool != nullptr ? pool->get() : nullptr;
}

DriverPool* DeviceAllocator::get_pool() {
  if (!device_.has_memory_pools) return nullptr;
  return pool_.get([&] { return std::make_unique<DriverPool>(work_.get_root(), device_.handle, device_.ordinal); })
      .get();
}

}  // namespace cumod::detail
