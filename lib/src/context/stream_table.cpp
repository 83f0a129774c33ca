#include "context/stream_table.hpp"

namespace cumod::detail {
namespace {

constexpr StreamId no_stream = ~StreamId{0};
constexpr std::size_t min_recycle_interval = 16;
constexpr std::size_t max_destroyed_stream_count = 256;

}  // namespace

StreamTracker& StreamTable::add_owned(const NativeContext& context, CUstream stream, bool is_blocking) {
  StreamId id = 0;
  cuda().cuStreamGetId(stream, &id);
  std::unique_lock lock(mutex_);
  const auto is_destroyed = [](const StreamTracker* tracker) {
    return tracker->context_ != nullptr && tracker->owned_stream_ == nullptr;
  };
  if (std::cmp_greater_equal(std::ranges::count_if(active_, is_destroyed), max_destroyed_stream_count)) {
    const Fence oldest{{(*std::ranges::find_if(active_, is_destroyed))->event_}};
    lock.unlock();
    oldest.synchronize();
    lock.lock();
    recycle_completed_locked();
  }
  return add_tracker(id, &context, stream, is_blocking);
}

void StreamTable::remove_owned(StreamTracker& tracker) noexcept {
  if (is_in_forked_child()) return;
  const std::scoped_lock lock(mutex_);
  CUstream stream = std::exchange(tracker.owned_stream_, nullptr);
  if (!tracker.has_pending_work({}) || !tracker.context_->is_alive()) return recycle(tracker);
  record_or_synchronize(tracker.event_.get(), stream);
}

StreamTracker& StreamTable::acquire_foreign(StreamId id) {
  const RelaxedCaptureContextScope scope(root_);
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(active_, id, &StreamTracker::get_id);
  StreamTracker& tracker = found != active_.end() ? **found : add_tracker(id, nullptr, nullptr, false);
  ++tracker.user_count_;
  get_cache_slot(id) = &tracker;
  return tracker;
}

StreamTracker& StreamTable::add_tracker(StreamId id, const NativeContext* context, CUstream owned_stream,
                                        bool is_blocking) {
  if (active_.size() >= recycle_threshold_) recycle_completed_locked();
  SharedEvent event = events_.acquire();
  if (free_list_.empty()) {
    free_list_.reserve(std::bit_ceil(storage_.size() + 1));  // `recycle` must not allocate.
    free_list_.push_back(&storage_.emplace_back());
  }
  StreamTracker& tracker = *free_list_.back();
  tracker.event_ = std::move(event);
  tracker.context_ = context;
  tracker.is_blocking_ = is_blocking;
  tracker.owned_stream_ = owned_stream;
  tracker.completed_ = advance_epoch();
  const std::scoped_lock lock(active_mutex_);
  active_.push_back(&tracker);
  free_list_.pop_back();
  tracker.id_ = id;
  return tracker;
}

void StreamTable::recycle_completed() {
  const std::scoped_lock lock(mutex_);
  recycle_completed_locked();
}

void StreamTable::recycle_completed_locked() {
  for (StreamTracker* tracker : std::vector(active_)) {
    if (tracker->owned_stream_ != nullptr) continue;
    // `try_acquire_foreign` counts itself and then reads the id, so either it sees this store or the count shows it.
    const StreamId id = tracker->id_.exchange(no_stream);
    if (tracker->user_count_ == 0 &&
        (!tracker->has_pending_work({}) || cuda().cuEventQuery.call_unchecked(tracker->event_.get()) == CUDA_SUCCESS)) {
      recycle(*tracker);
    } else {
      tracker->id_ = id;
    }
  }
  recycle_threshold_ = active_.size() + std::max(active_.size(), min_recycle_interval);
}

void StreamTable::recycle(StreamTracker& tracker) {
  {
    const std::scoped_lock lock(active_mutex_);
    std::erase(active_, &tracker);
  }
  tracker.id_ = no_stream;
  tracker.completed_ = advance_epoch();
  tracker.event_.reset();
  free_list_.push_back(&tracker);
}

void StreamTable::find_pending_streams(Lifetime& lifetime) const {
  const std::scoped_lock lock(active_mutex_);
  lifetime.has_pending_work = false;
  for (const StreamTracker* tracker : active_) {
    if (!tracker->has_pending_work(lifetime)) continue;
    if (std::exchange(lifetime.has_pending_work, true)) return lifetime.only_stream.reset();
    lifetime.only_stream = tracker->get_id();
  }
}

bool StreamTable::record_events(const Lifetime& lifetime, Fence& fence) {
  const std::scoped_lock lock(mutex_);
  for (const StreamTracker* tracker : active_) {
    if (!tracker->has_pending_work(lifetime)) continue;
    CUstream stream = tracker->owned_stream_;
    if (stream == nullptr) {
      fence.events.push_back(tracker->event_);
      continue;
    }
    if (is_capturing(stream)) return false;
    cuda().cuEventRecord(fence.events.emplace_back(events_.acquire()).get(), stream);
    if (is_capturing(stream)) return false;  // Another thread began a capture, which may hold the record.
  }
  return true;
}

void StreamTable::record_completion(Epoch start) {
  const std::scoped_lock lock(active_mutex_);
  for (StreamTracker* tracker : active_) tracker->record_completion(start);
}

void StreamTable::record_default_completion(const NativeContext& context, Epoch start) {
  if (&context != &root_) return;  // In a green context, the default stream waits only for what cumod joined to it.
  const std::scoped_lock lock(active_mutex_);
  for (StreamTracker* tracker : active_) {
    if (tracker->is_blocking_ && tracker->context_ == &root_) tracker->record_completion(start);
  }
}

bool StreamTable::has_capture(const NativeContext& context) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(active_, [&](const StreamTracker* tracker) {
    return tracker->owned_stream_ != nullptr && (&context == &root_ || &context == tracker->context_) &&
           is_capturing(tracker->owned_stream_);
  });
}

bool StreamTable::is_idle() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::all_of(active_, [](const StreamTracker* tracker) {
    CUstream stream = tracker->owned_stream_;
    if (stream != nullptr) return !is_capturing(stream) && is_done(cuda().cuStreamQuery, stream);
    return !tracker->has_pending_work({}) || is_done(cuda().cuEventQuery, tracker->event_.get());
  });
}

}  // namespace cumod::detail
