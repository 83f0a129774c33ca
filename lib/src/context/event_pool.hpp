#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "driver/native_context.hpp"

namespace cumod::detail {

/// Reuses the events of one context and its green contexts.
class EventPool {
  struct Recycler {
    EventPool* pool;
    void operator()(CUevent event) const noexcept { pool->recycle(event); }
  };

 public:
  /// Returns its event to the pool, which must outlive it.
  using Event = std::unique_ptr<CUevent_st, Recycler>;

  EventPool(const NativeContext& context, unsigned flags);
  EventPool(const EventPool&) = delete;
  EventPool& operator=(const EventPool&) = delete;
  ~EventPool() { clear(); }

  /// The event may hold an earlier record. Needs no current context.
  Event acquire();

  /// Destroys the events that are not in use.
  void clear() noexcept;

 private:
  void recycle(CUevent event) noexcept;

  const NativeContext& context_;
  unsigned flags_;
  std::mutex mutex_;
  std::vector<CUevent> free_list_;
};

}  // namespace cumod::detail
