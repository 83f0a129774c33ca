#include "context/work_tracker.hpp"

#include "support/error.hpp"
#include "support/locked_singleton.hpp"

namespace cumod::detail {

std::atomic<Epoch> current_epoch = 1;

namespace {

/// A tracker stays listed until its context has waited for its work.
struct TrackerList {
  std::vector<WorkTracker*> trackers;
};

}  // namespace

WorkTracker::WorkTracker(const NativeContext& root)
    : root_(root),
      events_(root, CU_EVENT_DISABLE_TIMING),
      timing_events_(root, CU_EVENT_DEFAULT),
      streams_(root, events_),
      capture_monitor_(root),
      legacy_proxy_(std::in_place, root, CU_STREAM_DEFAULT) {
  if (legacy_proxy_->is_blocking()) legacy_tracker_ = &streams_.add_owned(root, legacy_proxy_->get(), true);
  const LockedSingleton<TrackerList> list;
  list->trackers.push_back(this);
  for (WorkTracker* other : list->trackers) {
    if (other == this || !other->root_.is_same_context(root_)) continue;
    ++other->alias_count_;
    ++alias_count_;
  }
}

WorkTracker::~WorkTracker() {
  if (is_in_forked_child()) return;
  const LockedSingleton<TrackerList> list;
  std::erase(list->trackers, this);
  for (WorkTracker* other : list->trackers) {
    if (other->root_.is_same_context(root_)) --other->alias_count_;
  }
}

Lifetime WorkTracker::end_lifetime(const ResourceUsage& usage) const {
  return find_pending_streams(
      {usage.begin, advance_epoch(), usage.is_exposed, usage.is_cross_context || is_peer_mapped_});
}

Lifetime WorkTracker::end_internal_lifetime(Epoch begin) const {
  return find_pending_streams({begin, advance_epoch()});
}

Lifetime WorkTracker::find_pending_streams(Lifetime lifetime) const {
  lifetime.is_cross_context |= alias_count_ > 0;
  if (!lifetime.is_exposed && !lifetime.is_cross_context) streams_.find_pending_streams(lifetime);
  return lifetime;
}

std::optional<Fence> WorkTracker::record_fence(const Lifetime& lifetime) {
  Fence fence;
  if (!lifetime.has_pending_work) return fence;
  const RelaxedCaptureContextScope scope(root_);
  if (!record_events(lifetime, fence)) return std::nullopt;
  if (lifetime.is_cross_context && !record_events_of_other_contexts(lifetime, fence)) return std::nullopt;
  return fence;
}

bool WorkTracker::wait_for_work(const Lifetime& lifetime) {
  const RelaxedCaptureContextScope scope(root_);
  const std::optional<Fence> fence = record_fence(lifetime);
  if (fence) fence->synchronize();
  return fence.has_value();
}

void WorkTracker::close() {
  const RelaxedCaptureContextScope scope(root_);
  streams_.record_completion(advance_epoch());
  if (legacy_tracker_ != nullptr) streams_.remove_owned(*std::exchange(legacy_tracker_, nullptr));
  legacy_proxy_.reset();
  if (auto* join_stream = join_stream_.peek()) join_stream->reset();
  streams_.recycle_completed();
  events_.clear();
  timing_events_.clear();
}

bool WorkTracker::has_capture_in_own_streams() const {
  const ContextScope scope(root_);
  return is_capturing(nullptr) || streams_.has_capture(root_);
}

bool WorkTracker::record_events(const Lifetime& lifetime, Fence& fence) {
  if (!lifetime.is_exposed) return streams_.record_events(lifetime, fence);
  if (has_known_capture()) return false;
  if (!cuda().cuCtxRecordEvent.is_available()) {
    cuda().cuCtxSynchronize();
    return true;
  }
  const CUresult result =
      cuda().cuCtxRecordEvent.call_unchecked(root_.get_handle(), fence.events.emplace_back(events_.acquire()).get());
  if (classify_result(result) == ErrorCode::capture) {
    throw Error(
        ErrorCode::capture,
        fmt::format("cumod recorded an event for all streams of {}, because the application has the address or "
                    "native handle of a dropped resource or a replaced plugin. That invalidated the capture of a "
                    "stream that cumod did not know. Pass the stream to a cumod call, such as Context::record, "
                    "right after its capture begins.",
                    root_.get_name()),
        result);
  }
  cuda().cuCtxRecordEvent.check(result);
  return true;
}

/// Another context may end before the fence does, and its events with it, so they are joined into one of this context.
bool WorkTracker::record_events_of_other_contexts(const Lifetime& lifetime, Fence& fence) {
  CUstream join_stream =
      join_stream_.get([&] { return std::make_unique<NativeStream>(root_, CU_STREAM_NON_BLOCKING); })->get();
  bool has_joined = false;
  const LockedSingleton<TrackerList> list;
  for (WorkTracker* other : list->trackers) {
    if (other == this || !other->root_.is_alive()) continue;
    Fence remote_fence;
    if (const ContextScope scope(other->root_); !other->record_events(lifetime, remote_fence)) return false;
    remote_fence.enqueue_wait(join_stream);
    has_joined |= !remote_fence.events.empty();
  }
  if (has_joined) cuda().cuEventRecord(fence.events.emplace_back(events_.acquire()).get(), join_stream);
  return true;
}

}  // namespace cumod::detail
