#include "registry/idle_probe.hpp"

#include "support/error.hpp"
#include "support/poll.hpp"

namespace cumod::detail {

namespace {

/// An event completes with some latency even on an idle GPU.
constexpr std::chrono::milliseconds idle_query_timeout(1);

}  // namespace

bool IdleProbe::is_idle(ContextState& context, bool is_exposed) {
  for (const auto& other : ContextState::list_all()) {
    if (other.get() != &other->get_root() || !other->shares_memory_with(context) || !other->is_alive()) continue;
    const RelaxedCaptureContextScope scope(*other);
    WorkTracker& work = other->get_work_tracker();
    if (is_exposed ? work.has_known_capture() : work.has_capture_in_own_streams()) return false;
    if (!is_done(cuda().cuStreamQuery, CUstream{}) || !work.get_streams().is_idle()) return false;
  }
  return !is_exposed || is_context_idle(context.get_root());
}

/// Streams that cumod does not track can be queried only through a context-wide fence.
bool IdleProbe::is_context_idle(ContextState& context) {
  const RelaxedCaptureContextScope scope(context);
  auto pending = pending_fences_.extract(&context);
  if (pending && pending.mapped().context->is_alive() && !pending.mapped().fence.is_complete()) {
    pending_fences_.insert(std::move(pending));
    return false;
  }
  std::optional<Fence> fence = context.get_work_tracker().record_fence({.is_exposed = true});
  if (!fence) return false;
  if (poll_for(idle_query_timeout, [&] { return fence->is_complete(); })) return true;
  pending_fences_.emplace(&context, PendingFence{context.shared_from_this(), std::move(*fence)});
  return false;
}

}  // namespace cumod::detail
