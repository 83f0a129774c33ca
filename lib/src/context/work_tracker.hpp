#pragma once

#include "context/capture_monitor.hpp"
#include "context/stream_table.hpp"
#include "support/lazy.hpp"

namespace cumod::detail {

/// Decides, from events alone, when the queued work that may access a resource has completed. One serves a context
/// and its green contexts. It never makes a green context current.
class WorkTracker {
 public:
  /// `root` must be current.
  explicit WorkTracker(const NativeContext& root);
  WorkTracker(const WorkTracker&) = delete;
  WorkTracker& operator=(const WorkTracker&) = delete;
  ~WorkTracker();

  const NativeContext& get_root() const { return root_; }
  EventPool& get_event_pool(bool has_timing = false) { return has_timing ? timing_events_ : events_; }
  StreamTable& get_streams() { return streams_; }
  CaptureMonitor& get_capture_monitor() { return capture_monitor_; }

  /// The tracker of the root context's legacy default stream, or null if that has to be tracked like a stream of the
  /// application.
  StreamTracker* get_legacy_tracker() const { return legacy_tracker_; }

  /// Notes that kernels of a peer context can access all memory of this one.
  void mark_peer_mapped() { is_peer_mapped_ = true; }

  /// Ends the lifetime of a resource. Calls no driver function and does not block.
  Lifetime end_lifetime(const ResourceUsage& usage) const;
  /// Ends the lifetime of memory that cumod has used since `begin` and that no kernel of the application received.
  Lifetime end_internal_lifetime(Epoch begin) const;

  /// Returns a fence for all queued work that may access a resource with this `lifetime`, or nothing if a known
  /// stream capture prevents that. For an exposed resource it records a context-wide event, which invalidates
  /// captures that cumod does not know of.
  std::optional<Fence> record_fence(const Lifetime& lifetime);

  /// Blocks until the work of `record_fence(lifetime)` has completed. Returns false if there is no such fence.
  bool wait_for_work(const Lifetime& lifetime);

  /// Destroys the streams and events that every context has, for a context that outlives cumod's use of it. All work
  /// must have completed.
  void close();

  /// Whether a stream of cumod, or one that is ordered with the legacy default stream, is being captured.
  bool has_capture_in_own_streams() const;
  /// Also counts the captures that cumod saw in streams of the application.
  bool has_known_capture() const { return has_capture_in_own_streams() || capture_monitor_.has_active_capture(); }

 private:
  Lifetime find_pending_streams(Lifetime lifetime) const;
  bool record_events(const Lifetime& lifetime, Fence& fence);
  bool record_events_of_other_contexts(const Lifetime& lifetime, Fence& fence);

  const NativeContext& root_;
  EventPool events_;
  EventPool timing_events_;
  StreamTable streams_;
  CaptureMonitor capture_monitor_;
  /// An event in this blocking stream follows all earlier work of the legacy default stream. One in the legacy stream
  /// itself would also serialize all other blocking streams.
  std::optional<NativeStream> legacy_proxy_;
  StreamTracker* legacy_tracker_ = nullptr;
  Lazy<std::unique_ptr<NativeStream>> join_stream_;
  std::atomic<bool> is_peer_mapped_ = false;
  /// The number of other trackers of the same driver context, as from `Context::borrow` of the primary context.
  std::atomic<int> alias_count_ = 0;
};

}  // namespace cumod::detail
