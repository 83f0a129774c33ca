#pragma once

#include <mutex>
#include <optional>
#include <unordered_set>

#include "driver/native_context.hpp"

namespace cumod::detail {

/// A `CUmemoryPool` that cumod owns. The driver frees neither the pool nor its allocations with a context, so this
/// class does. Its functions need a relaxed capture mode.
class DriverPool {
 public:
  DriverPool(const NativeContext& root, CUdevice device, int device_ordinal);
  DriverPool(const DriverPool&) = delete;
  DriverPool& operator=(const DriverPool&) = delete;
  ~DriverPool();

  CUmemoryPool get_handle() const { return pool_; }

  /// The memory is valid in the order of `stream`, or without one in every stream.
  CUdeviceptr allocate(std::size_t size_bytes, std::optional<CUstream> stream);
  /// Every access must be ordered before the end of `stream`, or without one must have completed.
  void deallocate(CUdeviceptr address, std::optional<CUstream> stream) noexcept;

  /// Returns unused memory to the device until about `max_reserved_bytes` are left.
  void trim(std::size_t max_reserved_bytes);
  std::size_t get_reserved_bytes() const;

  /// Lets kernels on another device access the pool.
  void enable_access(int device_ordinal);

  /// Destroys the stream, for a context that outlives cumod's use of it.
  void close() { idle_stream_.reset(); }

  /// Frees all allocations and the pool once the context has been reset or detached.
  void destroy() noexcept;

 private:
  const NativeContext& root_;
  CUdevice device_;
  /// Holds only allocations and frees, so synchronizing it waits for no kernel.
  std::optional<NativeStream> idle_stream_;
  CUmemoryPool pool_ = nullptr;
  std::mutex mutex_;
  std::unordered_set<CUdeviceptr> allocations_;
};

}  // namespace cumod::detail
