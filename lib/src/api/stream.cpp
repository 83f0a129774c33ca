#include <cumod/stream.hpp>

#include "api/handles.hpp"
#include "context/event_state.hpp"
#include "context/stream_scope.hpp"
#include "support/poll.hpp"

namespace cumod {
namespace detail {

namespace {

Context get_owner(const Stream& stream) {
  const auto& state = Access::get_pointer(stream);
  if (!state) {
    throw_error(ErrorCode::invalid_argument,
                "cumod does not know the context of a stream that it did not create. Pass the stream to the function "
                "of the same "
                "name in Context.");
  }
  return Access::wrap<Context>(state->context);
}

}  // namespace
}  // namespace detail

using detail::Access;
using detail::cuda;
using detail::RelaxedCaptureContextScope;

CUevent Event::native() const { return Access::get_state(*this).event.get(); }

bool Event::done() const {
  const auto& state = Access::get_state(*this);
  const RelaxedCaptureContextScope scope(state.context->get_root());
  return is_done(cuda().cuEventQuery, state.get_queryable_event());
}

void Event::synchronize() const {
  const auto& state = Access::get_state(*this);
  const RelaxedCaptureContextScope scope(state.context->get_root());
  cuda().cuEventSynchronize(state.get_queryable_event());
  state.context->get_launch_error_monitor().report_errors();
}

bool Event::wait_for(std::chrono::duration<double> timeout) const {
  if (!detail::poll_for(timeout, [&] { return done(); })) return false;
  Access::get_state(*this).context->get_launch_error_monitor().report_errors();
  return true;
}

std::chrono::duration<double, std::milli> Event::since(const Event& start) const {
  if (!Access::get_state(*this).has_timing || !Access::get_state(start).has_timing) {
    detail::throw_error(ErrorCode::invalid_argument,
                        "Event::since: {} was recorded with EventOptions::timing = false, and has no timestamp.",
                        Access::get_state(start).has_timing ? "this event" : "start");
  }
  const detail::ContextState& context = *Access::get_state(*this).context;
  if (const auto& other = *Access::get_state(start).context; !context.is_same_context(other)) {
    detail::throw_error(ErrorCode::wrong_context, "Cannot time from an event of {} to one of {}.", other.get_name(),
                        context.get_name());
  }
  start.synchronize();
  synchronize();
  const RelaxedCaptureContextScope scope(context);
  return std::chrono::duration<float, std::milli>(call_for_result(cuda().cuEventElapsedTime, start.native(), native()));
}

void Stream::synchronize() const { detail::get_owner(*this).synchronize(*this); }
bool Stream::wait_for(std::chrono::duration<double> timeout) const {
  return detail::get_owner(*this).wait_for(timeout, *this);
}
Event Stream::record(const EventOptions& options) const { return detail::get_owner(*this).record(*this, options); }
void Stream::wait(const Event& event) const { detail::get_owner(*this).wait(event, *this); }

}  // namespace cumod
