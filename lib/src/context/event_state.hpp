#pragma once

#include "context/context_state.hpp"
#include "support/error.hpp"

namespace cumod::detail {

struct EventState {
  EventState(std::shared_ptr<ContextState> owner, const EventOptions& options, bool in_capture)
      : context(std::move(owner)),
        event(context->acquire_event(options.timing)),
        has_timing(options.timing),
        is_captured(in_capture) {}

  /// Returns the event for a query or wait of the host. Throws `capture`.
  CUevent get_queryable_event() const {
    if (is_captured)
      throw_error(ErrorCode::capture, "The event was recorded during a capture, so only streams can wait for it.");
    return event.get();
  }

  std::shared_ptr<ContextState> context;
  EventPool::Event event;
  bool has_timing;
  bool is_captured;
};

}  // namespace cumod::detail
