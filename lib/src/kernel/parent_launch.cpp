// The members of `LoadedKernel` that only a dynamic parallelism parent uses.
#include "context/context_limits.hpp"
#include "context/stream_scope.hpp"
#include "kernel/loaded_kernel.hpp"

namespace cumod::detail {

void LoadedKernel::check_prelinked_parent(const ValidatedLaunch& validated) const {
  if (validated.child_count != 0 || dynamic_parallelism_->has_retries()) return;
  const double thread_count = validated.get_thread_count();
  const auto is_sufficient = [&](std::size_t slot_count) {
    return thread_count * slots_per_launch <= static_cast<double>(slot_count);
  };
  if (is_sufficient(get_max_automatic_slot_count(context_))) return;
  const std::size_t slot_count =
      std::max(get_max_automatic_slot_count(context_), get_limit(context_, Limit::pending_launches));
  if (is_sufficient(slot_count)) return;
  throw_kernel_error(
      limits_, ErrorCode::does_not_fit,
      "the launch has {:.0f} threads, but the reservation for a prelinked parent covers {} child launches, and "
      "prelinked code loses any beyond that without an error. Set Launch::children to the number that can be "
      "pending, or load relocatable code (-rdc=true, without -dlink).",
      thread_count, slot_count / slots_per_launch);
}

void LoadedKernel::launch_parent(const ValidatedLaunch& validated, void** arguments, const StreamScope& stream) const {
  // The transfer kernels are loaded before the first module of a context.
  const TransferKernels& transfer_kernels = *context_.get_transfer_kernels_slot().peek();
  if (stream.is_capturing() && transfer_kernels.module == nullptr) {
    throw_kernel_error(
        limits_, ErrorCode::capture,
        "capturing a parent needs cumod's own kernels, which the driver cannot load. Update the driver.");
  }
  const DynamicParallelismState& state = *dynamic_parallelism_;
  const auto child_count =
      validated.child_count != 0 ? std::optional<std::size_t>(validated.child_count) : std::nullopt;
  ParentLaunchScope scope(stream, state.make_slot_request(info_, validated.get_thread_count(), child_count));
  if (!state.has_retries() && validated.child_count > scope.get_limit()) {
    throw_kernel_error(
        limits_, ErrorCode::does_not_fit,
        "Launch::children is {}, but the driver allows at most {} pending launches, and prelinked code loses any "
        "beyond that without an error. Split the launch, or load relocatable code (-rdc=true, without -dlink).",
        validated.child_count, scope.get_limit());
  }
  launch_function(validated, arguments, stream.get_native());
  scope.commit(&state);
  // A graph that ends in a parent does not wait for its children, and the next replay then loses some or hangs.
  if (stream.is_capturing()) transfer_kernels.launch_empty_kernel(stream.get_native());
}

}  // namespace cumod::detail
