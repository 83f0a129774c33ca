#pragma once

#include <string_view>

#include "context/context_state.hpp"
#include "context/graph_user_object.hpp"

namespace cumod::detail {

struct StreamState {
  /// `owner` must be current.
  StreamState(std::shared_ptr<ContextState> owner, const StreamOptions& options);
  StreamState(const StreamState&) = delete;
  StreamState& operator=(const StreamState&) = delete;
  ~StreamState();

  std::shared_ptr<ContextState> context;
  StreamTracker* tracker = nullptr;
  DefaultStreamOrder::Member* order = nullptr;  ///< Set if cumod, not the driver, orders it with the default stream.
  NativeStream stream;
};

/// A stream as the lower layers receive it. `state` is null unless cumod created the stream.
struct StreamRef {
  CUstream native = nullptr;
  const StreamState* state = nullptr;
};

inline bool is_legacy(CUstream stream) { return stream == nullptr || stream == CU_STREAM_LEGACY; }

/// One call's use of a stream. It validates the stream, makes the context current, and records the use for deferred
/// releases.
class StreamScope {
 public:
  /// A launch, an event or a cached allocation needs no current context, except to identify a default stream.
  enum class Purpose { any, stream_only };

  [[gnu::always_inline]] StreamScope(ContextState& context, StreamRef stream, Purpose purpose = Purpose::any)
      : context_(context),
        scope_(context,
               purpose != Purpose::stream_only || is_legacy(stream.native) || stream.native == CU_STREAM_PER_THREAD),
        stream_(stream.native) {
    const StreamState* owned = stream.state;
    if (owned != nullptr && !owned->context->is_same_context(context)) throw_wrong_context(*owned);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (const CUresult result = context.get_driver().cuStreamIsCapturing.call_unchecked(stream_, &status);
        result != CUDA_SUCCESS) {
      throw_unusable_stream(result);
    }
    capturing_ = status != CU_STREAM_CAPTURE_STATUS_NONE;
    if (capturing_) [[unlikely]] {
      if (owned == nullptr) monitor_capture();
      return;
    }
    if (owned != nullptr) {
      if (owned->order != nullptr) owned->context->get_default_stream_order().order_member_work(*owned->order);
      tracker_ = owned->tracker;
      return;
    }
    if (is_legacy(stream_)) {
      context.get_default_stream_order().order_default_work();
      tracker_ = context.get_legacy_tracker();
    }
    if (tracker_ == nullptr) acquire_foreign_tracker();
  }
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope() { end(); }

  /// Records the work queued so far, so that the resources that it uses may be dropped.
  void record_use() const noexcept {
    if (tracker_ != nullptr) tracker_->record_use(context_.get_driver(), stream_);
  }

  /// Calls `record_use` for the last time. No work may be queued afterwards.
  void end() noexcept {
    record_use();
    release_tracker();
  }

  /// Ends the scope without `record_use`, for a call that queues nothing that accesses a resource.
  void release_tracker() noexcept {
    if (std::exchange(is_foreign_, false)) tracker_->release();
    tracker_ = nullptr;
  }

  /// Null under capture.
  StreamTracker* get_tracker() const { return tracker_; }

  ContextState& get_context() const { return context_; }
  CUstream get_native() const { return stream_; }
  bool is_capturing() const { return capturing_; }

  /// To be called after a kernel of the application was queued, for the message after a fault.
  void mark_launched() const { LaunchLabel::set_pending_stream(tracker_); }

  /// Keeps the next dependent launch from overlapping earlier work: a transfer kernel, which stands for a copy, or the
  /// last user of memory that was just allocated.
  void require_barrier() const {
    if (tracker_ != nullptr) tracker_->needs_barrier.store(true, std::memory_order_relaxed);
  }
  /// To be called once for each dependent launch. Returns whether it may overlap the kernel before it.
  bool allow_dependent_launch() const {
    return tracker_ == nullptr || !tracker_->needs_barrier.exchange(false, std::memory_order_relaxed);
  }

  /// Under capture, makes the graph keep `object` alive.
  template <class T>
  void retain_if_capturing(const std::shared_ptr<T>& object) const {
    if (capturing_) [[unlikely]] {
      if constexpr (requires { object->get_usage(); }) object->get_usage().is_captured = true;
      retain_in_captured_graph(stream_, object);
    }
  }

  /// To be called before queueing work that the host will wait for. Throws `capture`, and leaves the capture valid.
  void prepare_to_wait(std::string_view action) const;

  /// Blocks until the stream is idle.
  void synchronize() const;

  /// Blocks until the last queued copy has overwritten each `sentinel` byte of the pinned `destination`, or the stream
  /// is idle. It returns sooner than `synchronize`, and yields the core during a long wait.
  void poll_until_copied(std::span<const std::byte> destination, std::byte sentinel) const;

  /// Ends a scope whose work has completed, and throws `child_launch_failed` for earlier device-side launches.
  void end_and_report_errors();

 private:
  void acquire_foreign_tracker() {
    StreamId id = 0;
    context_.get_driver().cuStreamGetId(stream_, &id);
    StreamTable& streams = context_.get_work_tracker().get_streams();
    tracker_ = streams.try_acquire_foreign(id);
    if (tracker_ == nullptr) [[unlikely]] {
      add_foreign_tracker(id);
    }
    is_foreign_ = true;
  }

  [[gnu::cold]] void add_foreign_tracker(StreamId id);
  [[gnu::cold]] void monitor_capture() const;
  [[noreturn, gnu::cold]] void throw_wrong_context(const StreamState& stream) const;
  [[noreturn, gnu::cold]] static void throw_unusable_stream(CUresult result);

  ContextState& context_;
  ContextScope scope_;
  CUstream stream_;
  StreamTracker* tracker_ = nullptr;  ///< Null under capture, and after `end`.
  bool capturing_;
  bool is_foreign_ = false;
};

}  // namespace cumod::detail
