#pragma once

#include <array>
#include <deque>

#include "context/fence.hpp"
#include "context/lifetime.hpp"
#include "support/atomic.hpp"

namespace cumod::detail {

/// Records when cumod last queued work in one stream, and how to cover that work with an event.
class StreamTracker {
 public:
  StreamId get_id() const { return id_.load(std::memory_order_relaxed); }

  /// To be called after work was queued in `stream`, before the resources of that work can be dropped.
  void record_use(const Driver& driver, CUstream stream) noexcept {
    if (owned_stream_ == nullptr) record_or_synchronize(event_.get(), stream, driver);
    atomic_fetch_max(last_use_, current_epoch);
  }

  /// To be called after a synchronization of the stream that started at `start`.
  void record_completion(Epoch start) {
    atomic_fetch_max(completed_, start);
    LaunchLabel::clear_pending_stream(this);
  }

  /// Returns whether the work that was queued until `epoch` is known to have completed. It stays valid after the stream
  /// was destroyed and the tracker reused.
  bool has_completed(Epoch epoch) const { return completed_ > epoch; }

  /// Ends the use of a tracker from `StreamTable::acquire_foreign`.
  void release() { user_count_.fetch_sub(1, std::memory_order_release); }

  /// Whether the next dependent launch must wait for all earlier work of the stream.
  std::atomic<bool> needs_barrier = false;

 private:
  friend class StreamTable;

  /// Whether work that was queued during `lifetime` may be pending.
  bool has_pending_work(const Lifetime& lifetime) const {
    const Epoch last_use = last_use_;
    return last_use >= lifetime.begin && completed_ <= std::min(last_use, lifetime.end);
  }

  std::atomic<Epoch> last_use_ = 0;
  /// Set while cumod owns the stream, and so can record an event on demand. The application may destroy any other
  /// stream without notice, so `event_` is recorded after each use.
  CUstream owned_stream_ = nullptr;
  SharedEvent event_;
  std::atomic<StreamId> id_ = 0;
  std::atomic<int> user_count_ = 0;
  std::atomic<Epoch> completed_ = 1;
  const NativeContext* context_ = nullptr;  ///< Null for a stream of the application.
  bool is_blocking_ = false;
};

/// The trackers of all streams in which cumod queues work, for one context and its green contexts. It never makes a
/// green context current.
class StreamTable {
 public:
  StreamTable(const NativeContext& root, EventPool& events) : root_(root), events_(events) {}

  /// Adds a stream that cumod created in `context`. Blocks while too many destroyed streams have pending work.
  StreamTracker& add_owned(const NativeContext& context, CUstream stream, bool is_blocking);
  /// To be called before the stream is destroyed. Its pending work stays tracked.
  void remove_owned(StreamTracker& tracker) noexcept;

  /// Returns the tracker of a stream of the application. `StreamTracker::release` must follow.
  StreamTracker& acquire_foreign(StreamId id);

  /// The lock-free path of `acquire_foreign`. Returns null unless the stream was acquired recently.
  StreamTracker* try_acquire_foreign(StreamId id) {
    StreamTracker* const cached = get_cache_slot(id).load(std::memory_order_acquire);
    if (cached == nullptr) return nullptr;
    ++cached->user_count_;
    if (cached->id_ == id) return cached;
    cached->release();
    return nullptr;
  }

  /// Sets `has_pending_work` and `only_stream` of `lifetime`. Calls no driver function.
  void find_pending_streams(Lifetime& lifetime) const;

  /// Adds events to `fence` for the pending work of `lifetime`. Returns false if a stream capture prevents that.
  bool record_events(const Lifetime& lifetime, Fence& fence);

  /// To be called after a synchronization of the whole context that started at `start`.
  void record_completion(Epoch start);

  /// To be called when work has completed that was queued after `start` in the legacy default stream of `context`, and
  /// so after the work of its blocking streams.
  void record_default_completion(const NativeContext& context, Epoch start);

  /// Removes the foreign and destroyed streams whose work has completed.
  void recycle_completed();

  /// Whether a stream that cumod created in `context`, or for the root context in any, is being captured.
  bool has_capture(const NativeContext& context) const;

  /// Queries all streams. A stream that is being captured counts as busy.
  bool is_idle() const;

 private:
  std::atomic<StreamTracker*>& get_cache_slot(StreamId id) { return cache_[id % cache_.size()]; }
  StreamTracker& add_tracker(StreamId id, const NativeContext* context, CUstream owned_stream, bool is_blocking);
  void recycle_completed_locked();
  void recycle(StreamTracker& tracker);

  const NativeContext& root_;
  EventPool& events_;
  std::array<std::atomic<StreamTracker*>, 64> cache_{};
  /// Guards all below, and keeps owned streams from being destroyed. It is held across driver calls.
  mutable std::mutex mutex_;
  /// Also held to change `active_`, so that a drop can read that without waiting for a driver call.
  mutable std::mutex active_mutex_;
  std::deque<StreamTracker> storage_;  ///< Never shrinks, because `cache_` is read without a lock.
  std::vector<StreamTracker*> active_;
  std::vector<StreamTracker*> free_list_;
  std::size_t recycle_threshold_ = 0;
};

}  // namespace cumod::detail
