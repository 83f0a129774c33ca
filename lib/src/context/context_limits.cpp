#include "context/context_limits.hpp"

#include "support/error.hpp"
#include "support/no_destructor.hpp"

namespace cumod::detail {
namespace {

struct LimitEntry {
  CUlimit native;
  const char* name;
};

constexpr std::array<LimitEntry, 4> limit_entries{{
    {CU_LIMIT_MALLOC_HEAP_SIZE, "heap_bytes"},
    {CU_LIMIT_STACK_SIZE, "stack_bytes"},
    {CU_LIMIT_PRINTF_FIFO_SIZE, "printf_bytes"},
    {CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT, "pending_launches"},
}};

/// Held from reading a limit to raising it.
std::recursive_mutex& get_limit_mutex() {
  static const NoDestructor<std::recursive_mutex> mutex;
  return *mutex;
}

}  // namespace

std::size_t get_limit(ContextState& context, Limit which) {
  const RelaxedCaptureContextScope scope(context.get_root());
  return call_for_result(cuda().cuCtxGetLimit, limit_entries.at(static_cast<std::size_t>(which)).native);
}

void set_limit(ContextState& context, Limit which, std::size_t value) {
  const LimitEntry& limit = limit_entries.at(static_cast<std::size_t>(which));
  const RelaxedCaptureContextScope scope(context.get_root());
  const std::scoped_lock lock(get_limit_mutex());
  const std::size_t previous_value = call_for_result(cuda().cuCtxGetLimit, limit.native);
  const CUresult result =
      context.call_with_memory_retry([&] { return cuda().cuCtxSetLimit.call_unchecked(limit.native, value); });
  if (result == CUDA_SUCCESS) return;
  if (classify_result(result) == ErrorCode::context_lost) cuda().cuCtxSetLimit.check(result);
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    cuda().cuCtxSetLimit.call_unchecked(limit.native, previous_value);  // Its old reservation may be gone.
  const bool is_fixed_by_use = which == Limit::heap_bytes || which == Limit::printf_bytes;
  const char* advice = which == Limit::pending_launches ? " If a launch needed it, set a lower Launch::children."
                       : is_fixed_by_use                ? " It cannot change once a kernel that uses it has run."
                                                        : "";
  throw Error(result == CUDA_ERROR_INVALID_VALUE ? ErrorCode::invalid_argument : classify_result(result),
              fmt::format("Cannot set Limit::{} of {} to {}: {}.{}", limit.name, context.get_name(), value,
                          describe_result(result), advice),
              result);
}

std::size_t raise_pending_launch_limit(ContextState& context, std::size_t slot_count) {
  const std::scoped_lock lock(get_limit_mutex());
  if (get_limit(context, Limit::pending_launches) < slot_count) set_limit(context, Limit::pending_launches, slot_count);
  return get_limit(context, Limit::pending_launches);
}

}  // namespace cumod::detail
