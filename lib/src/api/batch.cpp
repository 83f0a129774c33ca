#include <cumod/batch.hpp>

#include "api/handles.hpp"
#include "batch/executor.hpp"
#include "module/transfer_kernels.hpp"
#include "support/parallel_copy.hpp"

namespace cumod {

using detail::Access;
using detail::get_shared_state;
using detail::throw_error;

namespace {

detail::BatchResults& get_results(const detail::PendingBytes& pending) {
  if (!pending.results)
    throw_error(ErrorCode::invalid_argument, "The Pending is empty: it was never assigned, or was moved from.");
  return *pending.results;
}

}  // namespace

bool detail::PendingBytes::is_ready() const { return get_results(*this).is_ready(); }

void detail::PendingBytes::copy_to(std::span<std::byte> destination) const {
  BatchResults& batch_results = get_results(*this);
  if (destination.size() != size_bytes) {
    throw_error(ErrorCode::invalid_argument,
                "read_into: destination size ({} bytes) does not match the read ({} bytes).", destination.size(),
                size_bytes);
  }
  parallel_copy(destination.data(), {batch_results.wait_for_data(offset), size_bytes});
}

struct Batch::State {
  detail::Recording recording;
  detail::Executor executor{};
};

Batch::Batch(const Context& context) {
  load_transfer_kernels(Access::get_state(context));
  state_ = std::make_unique<State>(State{detail::Recording(Access::get_pointer(context))});
}

Batch::Batch(Batch&&) noexcept = default;
Batch& Batch::operator=(Batch&&) noexcept = default;
Batch::~Batch() = default;

detail::Recording& Batch::get_recording() const {
  if (!state_) throw_error(ErrorCode::invalid_argument, "The batch was moved from.");
  return state_->recording;
}

void Batch::add_launch(const Kernel& kernel, const Launch& launch, std::span<const detail::Argument> arguments) {
  get_recording().add_launch(get_shared_state(kernel), launch, arguments);
}

void Batch::launch(const Kernel& kernel, const Launch& launch, const Arguments& arguments) {
  arguments.visit_arguments([&](std::span<const detail::Argument> list) { add_launch(kernel, launch, list); });
}

void Batch::add_write(const Memory& destination, const void* values, const detail::ElementRange& range) {
  get_recording().add_write(get_shared_state(destination), values, range);
}

void Batch::add_fill(const Memory& destination, std::span<const std::byte> pattern) {
  get_recording().add_fill(get_shared_state(destination), pattern);
}

detail::PendingBytes Batch::add_read(const Memory& source, const detail::ElementRange& range) {
  return get_recording().add_read(get_shared_state(source), range);
}

void Batch::copy(const Memory& destination, const Memory& source) {
  get_recording().add_copy(get_shared_state(destination), get_shared_state(source));
}

void Batch::launch(const Graph& graph) { get_recording().add_graph(get_shared_state(graph)); }

Pending<std::int64_t> Batch::repeat_while(const Elements<int>& condition, std::int64_t max_iterations,
                                          const std::function<void()>& record_body) {
  return Pending<std::int64_t>(
      get_recording().add_conditional(get_shared_state(condition), max_iterations, record_body));
}

Pending<std::int64_t> Batch::run_if(const Elements<int>& condition, const std::function<void()>& record_body) {
  return Pending<std::int64_t>(get_recording().add_conditional(get_shared_state(condition), std::nullopt, record_body));
}

void Batch::run_concurrently(std::size_t branch_count, const std::function<void(std::size_t)>& record_branch) {
  get_recording().add_fork(branch_count, record_branch);
}

std::size_t Batch::size() const { return get_recording().get_call_count(); }

void Batch::clear() {
  get_recording().check_not_in_body("clear");
  get_recording().clear();
}

void Batch::submit(const Stream& stream) {
  detail::Recording& recording = get_recording();
  recording.check_not_in_body("submit");
  state_->executor.submit(recording, detail::to_stream_ref(stream));
}

}  // namespace cumod
