#pragma once

#include "context/deferred_release.hpp"
#include "context/device.hpp"
#include "memory/driver_pool.hpp"

namespace cumod::detail {

struct DeviceBlock {
  CUdeviceptr address = 0;
  std::size_t size_bytes = 0;  ///< May exceed the requested size.
};

/// The stream in whose order an allocation has to be valid.
struct AllocationStream {
  CUstream handle;
  StreamId id;
};

/// Allocates the buffers of one context and its green contexts, and bounds the memory that dropped buffers hold.
///
/// A dropped block is reused without a driver call if all its pending accesses are in the allocating stream. Others
/// return to the driver's pool after a fence.
class DeviceAllocator {
 public:
  DeviceAllocator(WorkTracker& work, const Device& device);

  /// Returns a dropped block that can serve the request, if there is one. Calls no driver function.
  std::optional<DeviceBlock> take_cached(std::size_t size_bytes, const std::optional<AllocationStream>& stream);

  /// Allocates from the driver. Without a `stream` the block is valid in every stream at once, and the call blocks for
  /// earlier work if dropped blocks exceed the bound. The context of `stream` must be current. Throws `out_of_memory`.
  DeviceBlock allocate(std::size_t size_bytes, const std::optional<AllocationStream>& stream);

  /// Calls no driver function and does not block.
  void deallocate(const DeviceBlock& block, const ResourceUsage& usage) noexcept;

  /// Counts a CUDA array of `size_bytes` as memory in use.
  void add_array(std::size_t size_bytes);
  void remove_array(std::size_t size_bytes) noexcept;

  /// To be called after the device memory in use has grown. If fragmentation or pending frees keep the pool above
  /// the bound, it trims the pool, and blocks for earlier work if that is not enough.
  void enforce_bound();

  /// If more than `max_cached_bytes` are reserved but not in use, waits for dropped blocks and releases the excess.
  void trim(std::size_t max_cached_bytes);

  void enable_peer_access(int device_ordinal);

  /// Prepares for the end of cumod's use of a borrowed context. Blocks for all its work if buffers are still in use.
  /// After a reset of the context, it frees all memory instead.
  void close();

  /// Whether a block that was dropped, but is still allocated, overlaps the range.
  bool overlaps_dropped_block(CUdeviceptr address, std::size_t size_bytes) const;
  /// The memory that is in use or cached, arrays included.
  std::size_t get_reserved_bytes() const;
  /// Null before the first allocation, and on a device without memory pools.
  DriverPool* find_pool() const;

 private:
  using Queue = DeferredReleaseQueue<CUdeviceptr>;

  DriverPool* get_pool();
  void add_in_use(std::size_t size_bytes);
  void reclaim(std::size_t size_bytes, const std::optional<AllocationStream>& stream);
  void free_blocks(std::span<const Queue::Entry> entries, std::optional<CUstream> stream) noexcept;
  void release_cached(std::size_t max_reserved_bytes, ExposedPolicy policy);

  WorkTracker& work_;
  const Device& device_;
  Lazy<std::unique_ptr<DriverPool>> pool_;
  Queue queue_;
  std::atomic<std::size_t> in_use_bytes_ = 0;  ///< Arrays included.
  std::atomic<std::size_t> array_bytes_ = 0;
  std::atomic<std::size_t> peak_bytes_ = 0;  ///< Of `in_use_bytes_`, since the last `trim`.
  /// What the last check of the limit left. Only growth beyond it is worth a wait.
  std::atomic<std::size_t> checked_bytes_ = 0;
  /// The first epoch at which a `cuMemFreeAsync` that may be pending was queued in a stream with other work.
  std::atomic<Epoch> first_stream_free_ = no_epoch;
  static constexpr Epoch no_epoch = ~Epoch{0};
};

}  // namespace cumod::detail
