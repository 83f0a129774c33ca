#pragma once

#include <cuda.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "context/context_state.hpp"

namespace cumod::detail {

class StreamScope;

/// The device runtime needs slots beyond the launches themselves.
inline constexpr std::size_t slots_per_launch = 2;

/// The largest `CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT` that cumod sets unless `Launch::children` asks for more.
std::size_t get_max_automatic_slot_count(const ContextState& context);

/// The pending launch slots that one launch of a parent needs.
struct SlotRequest {
  std::size_t slot_count = 0;
  bool is_explicit = false;  ///< Set by `Launch::children`. Otherwise the parent may use any number of slots.
  bool has_retries = false;  ///< False for prelinked code, which loses every launch that finds no slot.

  bool operator==(const SlotRequest&) const = default;
};

/// The slots that unfinished parents hold in a root context and its green contexts, which all share one limit.
class SlotReservations final : public ContextPart {
 public:
  explicit SlotReservations(ContextState& /*root*/) {}

  /// Destroys the reservations that were last made by `owner`, whose kernels have completed.
  void release(const void* owner) noexcept;

  /// The limit at the last launch of a parent.
  const std::atomic<std::size_t>& get_last_limit() const { return last_limit_; }
  void set_last_limit(std::size_t limit) { last_limit_ = limit; }

 private:
  friend class ParentLaunchScope;

  struct StreamKey {
    const ContextState* context;
    StreamId stream_id;

    bool operator==(const StreamKey&) const = default;
  };

  /// Parents of one stream do not overlap, so a stream has one reservation, for the largest of them.
  struct Reservation {
    StreamKey stream;
    const void* owner;
    SlotRequest request;
    EventPool::Event completion;
  };

  /// The sum over the reservations of other streams.
  struct Usage {
    std::size_t slot_count = 0;
    std::size_t explicit_slot_count = 0;
    bool has_conflict = false;  ///< One of the two sides may take slots that the other cannot wait for.
  };

  Usage get_usage(const StreamKey& stream, const SlotRequest& request, std::size_t limit);
  void wait_for_other_streams(const StreamKey& stream, CUstream waiting_stream);
  void add(const StreamKey& stream, CUstream native_stream, const void* owner, SlotRequest request,
           EventPool::Event spare_event);
  void remove_completed();

  /// Held from reading the limit until the reservation is added. Acquired before `reservation_mutex_`.
  std::mutex launch_mutex_;
  std::size_t max_driver_limit_ = SIZE_MAX;  ///< Known once the driver has clamped a limit.
  bool was_out_of_memory_ = false;           ///< If set, estimates are bounded by the free device memory.
  std::atomic<std::size_t> last_limit_ = 0;

  /// Never held while releasing memory, because that calls `release`.
  std::mutex reservation_mutex_;
  std::vector<Reservation> reservations_;
};

inline SlotReservations& get_slot_reservations(ContextState& context) {
  return context.get_reservations_slot().get(context.get_root());
}

/// Surrounds one launch of a parent. It raises the limit to cover the parents of all streams, and where that is not
/// possible orders the launch after them. Without `commit`, the limit is restored.
class ParentLaunchScope {
 public:
  ParentLaunchScope(const StreamScope& stream_scope, const SlotRequest& request);
  ParentLaunchScope(const ParentLaunchScope&) = delete;
  ParentLaunchScope& operator=(const ParentLaunchScope&) = delete;
  ~ParentLaunchScope();

  /// The limit as read back from the driver.
  std::size_t get_limit() const { return limit_; }

  /// Reserves the slots until the work in the stream completes. `owner` has to call `SlotReservations::release`.
  void commit(const void* owner);

 private:
  void raise_limit(std::size_t preferred_limit);

  const StreamScope& stream_scope_;
  SlotRequest request_;
  ContextState& root_;
  SlotReservations& reservations_;
  std::scoped_lock<std::mutex> lock_;
  std::size_t limit_;
  std::optional<std::size_t> limit_to_restore_;
  EventPool::Event spare_event_;  ///< Acquired before the launch, so that `commit` cannot run out of device memory.
  std::optional<SlotReservations::StreamKey> stream_;  ///< Empty under stream capture, where nothing runs yet.
};

}  // namespace cumod::detail
