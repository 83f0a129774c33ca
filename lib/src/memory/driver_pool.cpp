#include "memory/driver_pool.hpp"

namespace cumod::detail {

DriverPool::DriverPool(const NativeContext& root, CUdevice device, int device_ordinal) : root_(root), device_(device) {
  const ContextScope scope(root);
  idle_stream_.emplace(root, CU_STREAM_NON_BLOCKING);
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device_ordinal};
  pool_ = call_for_result(cuda().cuMemPoolCreate, &properties);
  try {
    // By default every synchronization would empty the pool, and an allocation could wait for another stream.
    cuuint64_t release_threshold = ~cuuint64_t{0};
    int allow_internal_dependencies = 0;
    cuda().cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &release_threshold);
    cuda().cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
                                 &allow_internal_dependencies);
  } catch (...) {
    cuda().cuMemPoolDestroy.call_unchecked(pool_);
    throw;
  }
}

DriverPool::~DriverPool() {
  if (root_.is_alive()) {
    cuda().cuMemPoolDestroy.call_unchecked(pool_);  // An allocation that is left may be in use, and stays valid.
  } else {
    destroy();
  }
}

CUdeviceptr DriverPool::allocate(std::size_t size_bytes, std::optional<CUstream> stream) {
  const CUdeviceptr address =
      call_for_result(cuda().cuMemAllocFromPoolAsync, size_bytes, pool_, stream.value_or(idle_stream_->get()));
  try {
    if (!stream) cuda().cuStreamSynchronize(idle_stream_->get());
    const std::scoped_lock lock(mutex_);
    allocations_.insert(address);
  } catch (...) {
    deallocate(address, stream);
    throw;
  }
  return address;
}

void DriverPool::deallocate(CUdeviceptr address, std::optional<CUstream> stream) noexcept {
  {
    const std::scoped_lock lock(mutex_);
    allocations_.erase(address);
  }
  cuda().cuMemFreeAsync.call_unchecked(address, stream.value_or(idle_stream_->get()));
}

void DriverPool::trim(std::size_t max_reserved_bytes) {
  cuda().cuStreamSynchronize(idle_stream_->get());  // A free counts as outstanding until the host has observed it.
  cuda().cuMemPoolTrimTo(pool_, max_reserved_bytes);
}

std::size_t DriverPool::get_reserved_bytes() const {
  cuuint64_t reserved_bytes = 0;
  cuda().cuMemPoolGetAttribute(pool_, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved_bytes);
  return reserved_bytes;
}

void DriverPool::enable_access(int device_ordinal) {
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device_ordinal}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  cuda().cuMemPoolSetAccess(pool_, &access, 1);
}

void DriverPool::destroy() noexcept {
  if (is_in_forked_child()) return;
  const std::scoped_lock lock(mutex_);
  if (pool_ == nullptr) return;
  // `cuMemFree` needs a current context, and any of the device will do.
  CUcontext primary = nullptr;
  if (!allocations_.empty() && cuda().cuDevicePrimaryCtxRetain.call_unchecked(&primary, device_) == CUDA_SUCCESS) {
    if (cuda().cuCtxPushCurrent.call_unchecked(primary) == CUDA_SUCCESS) {
      const RelaxedCapture relaxed;
      for (const CUdeviceptr address : allocations_) cuda().cuMemFree.call_unchecked(address);
      cuda().cuCtxPopCurrent.call_unchecked(&primary);
    }
    cuda().cuDevicePrimaryCtxRelease.call_unchecked(device_);
  }
  allocations_.clear();
  cuda().cuMemPoolDestroy.call_unchecked(std::exchange(pool_, nullptr));
}

}  // namespace cumod::detail
