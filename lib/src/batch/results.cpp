#include "batch/results.hpp"

#include <cstring>

#include "memory/memory_pools.hpp"
#include "support/error.hpp"
#include "support/poll.hpp"

namespace cumod::detail {

std::size_t BatchResults::reserve_read(std::size_t size_bytes, CUdeviceptr address) {
  const std::size_t offset = size_bytes_ + (address - size_bytes_) % alignment;
  size_bytes_ = offset + std::max<std::size_t>(size_bytes, 1);  // Each result has its own offset.
  if (!first_read_offset_) first_read_offset_ = offset;
  return offset;
}

std::size_t BatchResults::reserve_pass_count() {
  const std::size_t offset = pass_count_offsets_.emplace_back(round_up(size_bytes_, sizeof(std::int64_t)));
  size_bytes_ = offset + sizeof(std::int64_t);
  return offset;
}

void BatchResults::discard_from(std::size_t offset) {
  if (offset < size_bytes_) discarded_.insert({offset, size_bytes_});
  if (first_read_offset_ >= offset) first_read_offset_.reset();
}

void BatchResults::deallocate() noexcept {
  lease_.reset();
  pageable_.reset();
}

void BatchResults::allocate() {
  event_ = context_->acquire_event();
  deallocate();
  if (auto lease = get_staging_pool(*context_).acquire(size_bytes_, StagingPool::Duration::unbounded)) {
    lease_.emplace(std::move(*lease));
  } else {
    pageable_ = std::make_unique_for_overwrite<std::byte[]>(size_bytes_);
  }
  std::memset(get_completion_flag(), 0, sizeof(unsigned));
  for (const std::size_t offset : pass_count_offsets_) std::memset(get_data() + offset, 0, sizeof(std::int64_t));
}

void BatchResults::end_submission(CUstream stream, bool is_queued) noexcept {
  record_or_synchronize(event_.get(), stream);
  if (is_queued) phase_ = Phase::queued;
}

bool BatchResults::is_ready() {
  if (phase_ != Phase::queued) return phase_ == Phase::completed;
  const RelaxedCaptureContextScope scope(context_->get_root());
  return is_done(cuda().cuEventQuery, event_.get());
}

const std::byte* BatchResults::wait_for_data(std::size_t offset) {
  context_->check_alive();
  if (discarded_.contains({offset, offset + 1})) {
    throw_error(
        ErrorCode::invalid_argument,
        "The Pending has no value: it was recorded in the body of a call that threw, and was discarded with it.");
  }
  const Phase phase = phase_;
  if (phase == Phase::recorded) {
    throw_error(ErrorCode::invalid_argument,
                "The read has no value: its batch was not submitted, or the submission failed. Call submit() first.");
  }
  if (phase == Phase::captured) {
    throw_error(ErrorCode::capture,
                "The number of passes is not available for a batch that was submitted under stream capture.");
  }
  if (phase == Phase::completed) return get_data() + offset;
  const RelaxedCapture relaxed;
  if (has_reads() && size_bytes_ <= max_polled_result_bytes) {
    // The flag is little-endian, so its first byte changes.
    poll_until_overwritten({get_completion_flag(), 1}, std::byte{0},
                           [&] { return is_done(cuda().cuEventQuery, event_.get()); });
  } else {
    cuda().cuEventSynchronize(event_.get());
  }
  if (phase_.exchange(Phase::completed) != Phase::completed && lease_) lease_->mark_idle();
  context_->get_launch_error_monitor().report_errors();
  return get_data() + offset;
}

}  // namespace cumod::detail
