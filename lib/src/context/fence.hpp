#pragma once

#include <algorithm>

#include "context/event_pool.hpp"

namespace cumod::detail {

using SharedEvent = std::shared_ptr<CUevent_st>;

/// Recorded events that together cover some queued work. The capture mode must be relaxed to query or wait.
struct Fence {
  bool is_complete() const {
    return std::ranges::all_of(events, [](const auto& event) { return is_done(cuda().cuEventQuery, event.get()); });
  }

  /// Blocks until the work has completed.
  void synchronize() const {
    for (const SharedEvent& event : events) cuda().cuEventSynchronize(event.get());
  }

  /// Makes `stream` wait for the work. Does not block.
  void enqueue_wait(CUstream stream) const {
    for (const SharedEvent& event : events) cuda().cuStreamWaitEvent(stream, event.get(), 0);
  }

  std::vector<SharedEvent> events;
};

}  // namespace cumod::detail
