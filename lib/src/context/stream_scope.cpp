#include "context/stream_scope.hpp"

#include "support/error.hpp"
#include "support/poll.hpp"

namespace cumod::detail {

StreamState::StreamState(std::shared_ptr<ContextState> owner, const StreamOptions& options)
    : context(std::move(owner)),
      stream(*context, options.non_blocking ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT,
             options.priority > 0 ? -options.priority : options.priority) {
  StreamTable& streams = context->get_work_tracker().get_streams();
  const bool needs_ordering = !options.non_blocking && !stream.is_blocking();
  tracker = &streams.add_owned(*context, stream.get(), !options.non_blocking);
  try {
    if (needs_ordering) order = &context->get_default_stream_order().add(*context, stream.get());
  } catch (...) {
    streams.remove_owned(*tracker);
    throw;
  }
}

StreamState::~StreamState() {
  if (order != nullptr) context->get_default_stream_order().remove(*order);
  context->get_work_tracker().get_streams().remove_owned(*tracker);
}

void StreamScope::add_foreign_tracker(StreamId id) {
  StreamTable& streams = context_.get_work_tracker().get_streams();
  tracker_ = context_.call_with_memory_retry([&] { return &streams.acquire_foreign(id); });
}

void StreamScope::monitor_capture() const {
  context_.get_work_tracker().get_capture_monitor().monitor(stream_, context_.get_root().shared_from_this());
}

void StreamScope::prepare_to_wait(std::string_view action) const {
  if (capturing_) {
    throw_error(ErrorCode::capture,
                "Cannot {} in a stream that is being captured: its work runs only when the graph does.", action);
  }
  if (is_legacy(stream_)) context_.get_default_stream_order().join_all_members();
}

void StreamScope::synchronize() const {
  const RelaxedCapture relaxed;
  const Epoch start = advance_epoch();
  cuda().cuStreamSynchronize(stream_);
  tracker_->record_completion(start);
}

void StreamScope::poll_until_copied(std::span<const std::byte> destination, std::byte sentinel) const {
  const RelaxedCapture relaxed;
  const Epoch start = advance_epoch();
  poll_until_overwritten(destination, sentinel, [&] { return is_done(cuda().cuStreamQuery, stream_); });
  tracker_->record_completion(start);
}

void StreamScope::end_and_report_errors() {
  release_tracker();
  context_.get_launch_error_monitor().report_errors();
}

void StreamScope::throw_wrong_context(const StreamState& stream) const {
  throw_error(ErrorCode::wrong_context,
              "The stream belongs to {}, but the work is for {}. Use a stream of that context.",
              stream.context->get_name(), context_.get_name());
}

void StreamScope::throw_unusable_stream(CUresult result) {
  if (result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) cuda().cuStreamIsCapturing.check(result);
  throw Error(ErrorCode::capture,
              "Cannot use the default stream while a stream that is ordered with it is being captured. Pass the "
              "capturing stream, or end the capture first.",
              result);
}

}  // namespace cumod::detail
