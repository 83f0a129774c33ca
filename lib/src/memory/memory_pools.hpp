#pragma once

#include "context/context_state.hpp"
#include "memory/device_allocator.hpp"
#include "memory/staging_pool.hpp"

namespace cumod::detail {

/// The device and staging memory of a context and its green contexts.
class MemoryPools final : public ContextPart {
 public:
  explicit MemoryPools(ContextState& root)
      : device_allocator(root.get_work_tracker(), root.get_device()), staging_pool(root.get_work_tracker()) {}

  void trim(std::size_t max_cached_bytes) override {
    device_allocator.trim(max_cached_bytes);
    if (max_cached_bytes == 0) staging_pool.release_memory();
  }

  void close() override { device_allocator.close(); }

  DeviceAllocator device_allocator;
  StagingPool staging_pool;
};

inline DeviceAllocator& get_device_allocator(ContextState& context) {
  return context.get_memory_pools_slot().get(context.get_root()).device_allocator;
}

inline StagingPool& get_staging_pool(ContextState& context) {
  return context.get_memory_pools_slot().get(context.get_root()).staging_pool;
}

}  // namespace cumod::detail
