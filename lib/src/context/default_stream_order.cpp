#include "context/default_stream_order.hpp"

#include <algorithm>

namespace cumod::detail {

DefaultStreamOrder::Member& DefaultStreamOrder::add(const NativeContext& context, CUstream stream) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(members_, [](const Member& member) {
    return member.stream == nullptr && is_done(cuda().cuEventQuery, member.event.get());
  });
  has_members_ = true;
  return members_.emplace_back(context, stream);
}

void DefaultStreamOrder::remove(Member& member) noexcept {
  if (is_in_forked_child()) return;
  const std::scoped_lock lock(mutex_);
  if (member.owner.is_alive()) cuda().cuEventRecord.call_unchecked(member.event.get(), member.stream);
  member.stream = nullptr;
  has_new_work_ = true;
}

void DefaultStreamOrder::wait_for_default_stream(Member& member) {
  const ContextScope scope(member.owner);
  const std::scoped_lock lock(mutex_);
  cuda().cuEventRecord(member.event.get(), nullptr);
  cuda().cuStreamWaitEvent(member.stream, member.event.get(), 0);
  member.ordered_default_call_count = default_call_count_.load();
}

void DefaultStreamOrder::join_members(bool includes_idle) {
  const std::scoped_lock lock(mutex_);
  bool has_unjoined_work = false;
  for (Member& member : members_) {
    if (member.stream != nullptr) {
      if (!includes_idle && !member.has_new_work) continue;
      if (is_capturing(member.stream)) {
        has_unjoined_work |= member.has_new_work;  // It is joined by the first call after the capture.
        continue;
      }
      cuda().cuEventRecord(member.event.get(), member.stream);
    }
    cuda().cuStreamWaitEvent(nullptr, member.event.get(), 0);
    member.has_new_work = false;
  }
  std::erase_if(members_, [](const Member& member) { return member.stream == nullptr; });
  has_new_work_ = has_unjoined_work;
}

}  // namespace cumod::detail
