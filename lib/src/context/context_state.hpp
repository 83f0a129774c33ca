#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "context/context_part.hpp"
#include "context/default_stream_order.hpp"
#include "context/deferred_release.hpp"
#include "context/device.hpp"
#include "context/device_launch_errors.hpp"
#include "context/transfer_kernels.hpp"
#include "driver/native_context.hpp"
#include "support/lazy.hpp"

namespace cumod::detail {

/// Releases or destroys the driver context in its deleter. It is null for a borrowed context.
using ContextOwnership = std::shared_ptr<void>;

class GraphCache;
class MemoryPools;
class SlotReservations;

/// Releases the dropped and cached memory of every context on one GPU.
void release_device_memory(int device_ordinal);

/// Returns `call()`. If that returns `CUDA_ERROR_OUT_OF_MEMORY` or throws `out_of_memory`, it calls
/// `release_device_memory` and repeats the call once.
template <class Call>
auto call_with_memory_retry(int device_ordinal, Call call) {
  if constexpr (std::is_same_v<decltype(call()), CUresult>) {
    if (const CUresult result = call(); result != CUDA_ERROR_OUT_OF_MEMORY) return result;
  } else {
    try {
      return call();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory) throw;
    }
  }
  release_device_memory(device_ordinal);
  return call();
}

class ContextState : public NativeContext, public std::enable_shared_from_this<ContextState> {
 public:
  struct Setup {
    Device device;
    CUcontext handle;
    std::string name;
    ContextOwnership ownership = nullptr;
    std::shared_ptr<ContextState> parent = nullptr;  ///< The primary context, for a green one.
    int multiprocessors = 0;                         ///< 0 for all SMs of the device.
  };

  static std::shared_ptr<ContextState> create(Setup setup);

  /// Returns all contexts of the process.
  static std::vector<std::shared_ptr<ContextState>> list_all();

  explicit ContextState(Setup setup);
  ~ContextState();

  const Device& get_device() const { return setup_.device; }
  int get_multiprocessor_count() const {
    return setup_.multiprocessors != 0 ? setup_.multiprocessors : get_device().multiprocessors;
  }
  bool is_borrowed() const { return setup_.ownership == nullptr; }
  ContextState& get_root() { return setup_.parent ? *setup_.parent : *this; }

  WorkTracker& get_work_tracker() const { return *work_; }
  /// Null if the default stream is tracked like a stream of the application, as in a green context.
  StreamTracker* get_legacy_tracker() const { return legacy_tracker_; }

  template <class Call>
  auto call_with_memory_retry(Call call) const {
    return detail::call_with_memory_retry(get_device().ordinal, std::move(call));
  }

  EventPool::Event acquire_event(bool has_timing = false) const {
    return call_with_memory_retry([&] { return work_->get_event_pool(has_timing).acquire(); });
  }

  enum class MemoryKind { device, host };

  /// Runs `release`, with the root context current, once no queued work can access the resource. It is for resources
  /// whose release may wait for running kernels: modules, arrays, pinned memory and owners of views.
  void defer_release(MemoryKind kind, std::size_t size_bytes, const ResourceUsage& usage,
                     std::function<void()> release) noexcept;

  /// Runs the deferred releases of `kind` if many have accumulated. Then it blocks for running kernels.
  void limit_deferred_releases(MemoryKind kind);

  /// Runs the deferred releases of device resources, and blocks for running kernels if there are any.
  void release_dropped(ExposedPolicy policy = ExposedPolicy::when_accumulated);

  /// Runs all deferred releases, and keeps at most `max_cached_bytes` of device memory. With 0 it also frees the
  /// staging memory.
  void release_memory(std::size_t max_cached_bytes);

  /// Waits for the work of the context, releases what it can, and makes every later use throw `context_lost`.
  void detach();

  /// Waits for all work. Throws `capture` instead of invalidating a capture that it can see.
  void wait_until_idle();

  void add_peer(ContextState& other);
  /// Whether kernels of this context can use memory of `other`.
  bool can_access(const ContextState& other) const { return shares_memory_with(other) || has_peer(other); }

  // The parts that higher layers own. A green context shares the first two with its root context.
  const PartSlot<MemoryPools>& get_memory_pools_slot() { return get_root().memory_pools_; }
  const PartSlot<SlotReservations>& get_reservations_slot() { return get_root().slot_reservations_; }
  const PartSlot<GraphCache>& get_graph_cache_slot() const { return graph_cache_; }
  const Lazy<TransferKernels>& get_transfer_kernels_slot() const { return transfer_kernels_; }

  /// Returns a non-blocking stream for cumod's internal copies. The context must be current.
  CUstream get_service_stream() {
    return service_stream_.get([&] { return std::make_unique<NativeStream>(*this, CU_STREAM_NON_BLOCKING); })->get();
  }

  DefaultStreamOrder& get_default_stream_order() { return default_stream_order_; }
  DeviceLaunchErrorMonitor& get_launch_error_monitor() { return launch_error_monitor_; }

 private:
  using ReleaseQueue = DeferredReleaseQueue<std::function<void()>>;

  std::shared_ptr<WorkTracker> create_work_tracker();
  void prepare_release();
  bool has_peer(const ContextState& other) const;

  /// An append-only list, so that launches read it without a lock.
  struct Peer {
    std::weak_ptr<ContextState> context;
    std::unique_ptr<Peer> next;
  };

  StreamTracker* legacy_tracker_ = nullptr;
  Setup setup_;
  ResourceUsage usage_;
  std::shared_ptr<WorkTracker> work_;  ///< Shared with the green contexts.
  PartSlot<MemoryPools> memory_pools_;
  PartSlot<SlotReservations> slot_reservations_;
  std::array<ReleaseQueue, 2> release_queues_;  ///< By `MemoryKind`.
  DeviceLaunchErrorMonitor launch_error_monitor_;
  DefaultStreamOrder default_stream_order_;
  std::mutex peer_mutex_;
  std::unique_ptr<Peer> peers_;
  std::atomic<const Peer*> first_peer_ = nullptr;
  Lazy<std::unique_ptr<NativeStream>> service_stream_;
  Lazy<TransferKernels> transfer_kernels_;
  PartSlot<GraphCache> graph_cache_;
};

}  // namespace cumod::detail
