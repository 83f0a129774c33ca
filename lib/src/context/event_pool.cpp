#include "context/event_pool.hpp"

namespace cumod::detail {
namespace {

constexpr std::size_t max_free_event_count = 256;

}  // namespace

EventPool::EventPool(const NativeContext& context, unsigned flags) : context_(context), flags_(flags) {
  free_list_.reserve(max_free_event_count);
}

void EventPool::clear() noexcept {
  if (!context_.is_alive()) return;
  const std::scoped_lock lock(mutex_);
  for (CUevent event : free_list_) cuda().cuEventDestroy.call_unchecked(event);
  free_list_.clear();
}

EventPool::Event EventPool::acquire() {
  if (const std::scoped_lock lock(mutex_); !free_list_.empty()) {
    Event event(free_list_.back(), {this});
    free_list_.pop_back();
    return event;
  }
  const ContextScope scope(context_);
  return {call_for_result(cuda().cuEventCreate, flags_), {this}};
}

void EventPool::recycle(CUevent event) noexcept {
  if (is_in_forked_child()) return;
  if (const std::scoped_lock lock(mutex_); free_list_.size() < max_free_event_count) return free_list_.push_back(event);
  if (context_.is_alive()) cuda().cuEventDestroy.call_unchecked(event);
}

}  // namespace cumod::detail
