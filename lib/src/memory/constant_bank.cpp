#include "memory/constant_bank.hpp"

namespace cumod::detail {

namespace {

std::atomic<std::uint64_t> external_generation = 0;

}  // namespace

void ConstantBank::add_external_range(RangeSet::Range range) {
  if (is_in_forked_child() || range.begin == range.end) return;
  const std::scoped_lock lock(mutex_);
  if (external_ranges_ && external_ranges_->contains(range)) return;
  if (has_rewritten_gaps_ && owner_.is_alive()) {
    const RelaxedCapture relaxed;
    cuda().cuEventSynchronize(last_write_.get());
    has_rewritten_gaps_ = false;
  }
  auto ranges = external_ranges_ ? std::make_shared<RangeSet>(*external_ranges_) : std::make_shared<RangeSet>();
  ranges->insert(range);
  external_ranges_ = std::move(ranges);
  ++external_generation;
}

std::shared_ptr<const RangeSet> ConstantBank::get_external_ranges() {
  const std::scoped_lock lock(mutex_);
  return external_ranges_;
}

std::uint64_t ConstantBank::get_external_generation() { return external_generation; }

ConstantBank::Lock::Lock(ConstantBank& bank, const StreamScope& stream, bool rewrites_gaps)
    : bank_(bank), stream_(stream.get_native()) {
  if (stream.is_capturing()) return;  // The graph's owner orders its launches.
  stream_id_ = stream.get_tracker()->get_id();
  lock_ = std::unique_lock(bank.mutex_);
  if (!bank.last_write_) bank.last_write_ = bank.owner_.acquire_event();
  bank.has_rewritten_gaps_ |= rewrites_gaps;
  if (bank.last_stream_id_.value_or(stream_id_) != stream_id_)
    cuda().cuStreamWaitEvent(stream_, bank.last_write_.get(), 0);
}

ConstantBank::Lock::~Lock() {
  if (!lock_) return;
  record_or_synchronize(bank_.last_write_.get(), stream_);
  bank_.last_stream_id_ = stream_id_;
}

}  // namespace cumod::detail
