#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "driver/native_context.hpp"

namespace cumod::detail {

/// Orders streams with the legacy default stream where the driver does not: in a green context, all streams are
/// non-blocking. The context must be current, except in `remove` and `order_member_work`.
class DefaultStreamOrder {
 public:
  struct Member {
    Member(const NativeContext& context, CUstream native) : owner(context), stream(native), event(context) {}

    const NativeContext& owner;
    CUstream stream;  ///< Null once the stream was destroyed; `event` then follows its last work.
    NativeEvent event;
    std::atomic<bool> has_new_work = false;
    std::atomic<std::uint64_t> ordered_default_call_count = 0;
  };

  Member& add(const NativeContext& context, CUstream stream);
  void remove(Member& member) noexcept;

  /// To be called before work is queued in a member or in the default stream.
  void order_member_work(Member& member) {
    if (member.ordered_default_call_count.load(std::memory_order_relaxed) !=
        default_call_count_.load(std::memory_order_relaxed)) {
      wait_for_default_stream(member);
    }
    member.has_new_work.store(true, std::memory_order_relaxed);
    has_new_work_.store(true, std::memory_order_relaxed);
  }
  void order_default_work() {
    if (!has_members_.load(std::memory_order_relaxed)) return;
    if (has_new_work_.load(std::memory_order_relaxed)) join_members(false);
    default_call_count_.fetch_add(1, std::memory_order_relaxed);
  }

  /// Makes the default stream wait for all members, work queued through their native handles included.
  void join_all_members() {
    if (has_members_.load(std::memory_order_relaxed)) join_members(true);
  }

 private:
  void wait_for_default_stream(Member& member);
  void join_members(bool includes_idle);

  std::mutex mutex_;
  std::list<Member> members_;
  std::atomic<bool> has_members_ = false;
  std::atomic<bool> has_new_work_ = false;
  std::atomic<std::uint64_t> default_call_count_ = 1;
};

}  // namespace cumod::detail
