#pragma once

#include <cuda.h>

#include <chrono>

#include <cumod/export.hpp>
#include <cumod/handle.hpp>

namespace cumod {

namespace detail {
struct EventState;
struct StreamState;
}  // namespace detail

/// The options of `Context::stream`.
struct StreamOptions {
  /// Levels above the default priority, up to the device's highest. CUDA's negative numbers mean the same as there, so
  /// 1 and -1 are both one level up.
  int priority = 0;
  /// `CU_STREAM_NON_BLOCKING`: the stream is not ordered with the legacy default stream.
  bool non_blocking = false;
};

/// The options of `Context::record`.
struct EventOptions {
  /// Whether the event takes a timestamp, for `Event::since`. Without one it is cheaper to record.
  bool timing = true;
};

/// A CUDA event, from `record`. The native event is reused once the last handle is gone.
class CUMOD_EXPORT Event : public detail::Handle<const detail::EventState> {
 public:
  /// Returns the `CUevent`, which is valid while a handle exists.
  CUevent native() const;

  /// Returns whether the work before the event has completed. Does not block. Throws `capture` for a captured event.
  [[nodiscard]] bool done() const;
  /// Blocks until that work has completed. Throws like `done`, and `context_lost` or `child_launch_failed`.
  void synchronize() const;
  /// Blocks like `synchronize`, for at most `timeout`, and returns whether the work has completed. Throws like
  /// `synchronize`.
  [[nodiscard]] bool wait_for(std::chrono::duration<double> timeout) const;

  /// Returns the GPU time from `start` to this event, and blocks for both. Throws `wrong_context` if their contexts
  /// differ, and `invalid_argument` if one has no timestamp.
  [[nodiscard]] std::chrono::duration<double, std::milli> since(const Event& start) const;
};

/// A stream from `Context::stream`, or any `CUstream` or `cudaStream_t`, which the application still
/// owns. The default is the legacy default stream.
class CUMOD_EXPORT Stream {
 public:
  Stream() = default;
  /// Refers to `native` without owning it.
  Stream(CUstream native) noexcept : native_(native) {}

  /// Returns the `CUstream`, which is null for the default value.
  CUstream native() const noexcept { return native_; }

  /// These call the functions of the same names in `Context`. They throw `invalid_argument` unless the stream is from
  /// `Context::stream`.
  void synchronize() const;
  [[nodiscard]] bool wait_for(std::chrono::duration<double> timeout) const;
  Event record(const EventOptions& options = {}) const;
  void wait(const Event& event) const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::StreamState> state_;
  CUstream native_ = nullptr;
};

}  // namespace cumod
