#pragma once

#include <optional>

#include <cumod/batch.hpp>

#include "context/stream_scope.hpp"
#include "memory/staging_pool.hpp"
#include "support/range_set.hpp"

namespace cumod::detail {

/// The host memory that receives the reads and the pass counts of one submission.
class BatchResults {
 public:
  explicit BatchResults(std::shared_ptr<ContextState> context) : context_(std::move(context)) {}

  /// Reserves `size_bytes`, and returns their offset, which is aligned like the source `address`.
  std::size_t reserve_read(std::size_t size_bytes, CUdeviceptr address);
  /// Reserves an `int64_t` that starts at 0, and returns its offset.
  std::size_t reserve_pass_count();
  std::size_t get_reserved_bytes() const { return size_bytes_; }
  /// Makes `wait_for_data` reject what was reserved since `get_reserved_bytes` returned `offset`.
  void discard_from(std::size_t offset);
  bool has_reads() const { return first_read_offset_.has_value(); }

  /// Allocates the memory. To be called after the last reservation.
  void allocate();
  /// Frees the memory from an earlier submission that threw.
  void deallocate() noexcept;
  /// False if the staging pool was exhausted. Then no kernel can write the memory, and the reads block.
  bool is_pinned() const { return lease_.has_value(); }
  /// Returns null before `allocate`.
  std::byte* get_data() const { return lease_ ? lease_->data() : pageable_.get(); }
  /// Returns the `unsigned` that the last kernel of a submission may set to 1, so that the host need not wait for the
  /// event.
  std::byte* get_completion_flag() const { return get_data(); }

  /// Records the completion event in `stream`. If `is_queued` is false, the submission failed and has no results.
  void end_submission(CUstream stream, bool is_queued) noexcept;
  /// Ends a submission under stream capture, which has no results.
  void mark_captured() noexcept { phase_ = Phase::captured; }

  bool is_ready();
  /// Blocks until the submission has completed, and returns the address of the result at `offset`.
  const std::byte* wait_for_data(std::size_t offset);

 private:
  enum class Phase { recorded, captured, queued, completed };
  static constexpr std::size_t alignment = 16;

  std::shared_ptr<ContextState> context_;
  std::size_t size_bytes_ = alignment;  ///< The completion flag comes first.
  std::optional<std::size_t> first_read_offset_;
  std::vector<std::size_t> pass_count_offsets_;
  RangeSet discarded_;
  std::optional<StagingLease> lease_;
  std::unique_ptr<std::byte[]> pageable_;
  EventPool::Event event_;
  std::atomic<Phase> phase_ = Phase::recorded;
};

/// Results of up to this size are polled for.
inline constexpr std::size_t max_polled_result_bytes = 16 << 10;

}  // namespace cumod::detail
