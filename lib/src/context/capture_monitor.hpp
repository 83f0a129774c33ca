#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "driver/native_context.hpp"

namespace cumod::detail {

/// Tells whether a capture that cumod saw in a stream of the application is still active. That stream cannot be
/// queried later, because it may have been destroyed. So a stream of cumod joins the capture without adding a node,
/// and leaves capture mode when the capture ends.
class CaptureMonitor {
 public:
  explicit CaptureMonitor(const NativeContext& root) : root_(root) {}

  /// Starts monitoring the capture of `stream`, unless it is monitored already. The captured graph owns
  /// `context_owner`, which must keep this monitor alive.
  void monitor(CUstream stream, std::shared_ptr<const void> context_owner);

  bool has_active_capture() const;

 private:
  struct Probe {
    explicit Probe(const NativeContext& root) : stream(root, CU_STREAM_NON_BLOCKING), event(root) {}

    NativeStream stream;
    NativeEvent event;
    cuuint64_t capture_id = 0;
  };

  const NativeContext& root_;
  mutable std::mutex mutex_;
  std::list<Probe> probes_;
};

}  // namespace cumod::detail
