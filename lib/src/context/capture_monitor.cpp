#include "context/capture_monitor.hpp"

#include <algorithm>

#include "context/graph_user_object.hpp"

namespace cumod::detail {

void CaptureMonitor::monitor(CUstream stream, std::shared_ptr<const void> context_owner) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t capture_id = 0;
  cuda().cuStreamGetCaptureInfo(stream, &status, &capture_id, nullptr, nullptr, nullptr, nullptr);
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
  const std::scoped_lock lock(mutex_);
  auto free_probe = probes_.end();
  for (auto probe = probes_.begin(); probe != probes_.end(); ++probe) {
    if (!is_capturing(probe->stream.get())) {
      free_probe = probe;
    } else if (probe->capture_id == capture_id) {
      return;
    }
  }
  if (free_probe == probes_.end()) {
    const RelaxedCaptureContextScope scope(root_);
    free_probe = probes_.emplace(probes_.end(), root_);
  }
  // The record fails for a stream of another context, whose captures do not conflict with this one's work.
  if (cuda().cuEventRecord.call_unchecked(free_probe->event.get(), stream) != CUDA_SUCCESS) return;
  retain_in_captured_graph(stream, std::move(context_owner));
  cuda().cuStreamWaitEvent(free_probe->stream.get(), free_probe->event.get(), 0);
  free_probe->capture_id = capture_id;
  // Without dependencies the probe never counts as unjoined, even if the application replaces those of `stream`.
  cuda().cuStreamUpdateCaptureDependencies(free_probe->stream.get(), nullptr, nullptr, 0,
                                           CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

bool CaptureMonitor::has_active_capture() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(probes_, [](const Probe& probe) { return is_capturing(probe.stream.get()); });
}

}  // namespace cumod::detail
