#pragma once

#include <mutex>
#include <optional>

#include "context/stream_scope.hpp"
#include "support/range_set.hpp"

namespace cumod::detail {

/// A module has one copy of its constants, and a batch rewrites the gaps between those that it writes. So all work
/// that writes them is serialized across threads and streams, and a gap is not rewritten if other code may write it.
class ConstantBank {
 public:
  explicit ConstantBank(ContextState& owner) : owner_(owner) {}

  /// Notes that `range` may be written without the lock from now on. The first time, it blocks until the batches that
  /// rewrite gaps have completed.
  void add_external_range(RangeSet::Range range);
  /// Null if there is none.
  std::shared_ptr<const RangeSet> get_external_ranges();

  /// Changes whenever any module gets an external range.
  static std::uint64_t get_external_generation();

  /// Work queued while it lives runs after that of all earlier locks. Locks for one stream may nest.
  class Lock {
   public:
    /// With `rewrites_gaps`, the work may also write old values back to ranges that are not external.
    Lock(ConstantBank& bank, const StreamScope& stream, bool rewrites_gaps = false);
    Lock(Lock&&) = default;
    Lock& operator=(Lock&&) = delete;
    ~Lock();

   private:
    ConstantBank& bank_;
    CUstream stream_;
    StreamId stream_id_ = 0;
    std::unique_lock<std::recursive_mutex> lock_;
  };

 private:
  ContextState& owner_;
  std::recursive_mutex mutex_;
  std::shared_ptr<const RangeSet> external_ranges_;
  bool has_rewritten_gaps_ = false;
  EventPool::Event last_write_;
  std::optional<StreamId> last_stream_id_;
};

}  // namespace cumod::detail
