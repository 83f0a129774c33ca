#pragma once

// Pure functions that check a launch. They call no driver function and change no state.
#include <cumod/description.hpp>
#include <cumod/launch.hpp>

#include "context/device.hpp"
#include "kernel/validated_launch.hpp"
#include "support/error.hpp"

namespace cumod::detail {

/// The limits of one kernel in one context.
struct KernelLimits {
  std::string_view label;  ///< The prefix of error messages.
  const KernelInfo& info;
  const Device& device;
  int multiprocessor_count;  ///< Of the context.
  int max_block_threads;
  std::size_t max_dynamic_shared_bytes;
};

/// Checks `launch` against `limits`, and writes it to `validated`, which must hold its default value. An output
/// parameter avoids the store-forwarding stall of copying the result. Throws `does_not_fit` or `unsupported`.
void validate_launch(const KernelLimits& limits, const Launch& launch, ValidatedLaunch& validated);

/// Throws `does_not_fit` if a block cannot have `shared_bytes` of dynamic shared memory.
void check_shared_bytes(const KernelLimits& limits, std::size_t shared_bytes);

/// Throws `does_not_fit` unless all blocks of `launch` are resident at once.
void check_cooperative_grid(const KernelLimits& limits, const ValidatedLaunch& launch, int blocks_per_multiprocessor);

/// Returns whether the cluster size of `launch` needs `CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED`.
bool has_non_portable_cluster(const KernelLimits& limits, const ValidatedLaunch& launch);

[[noreturn, gnu::cold]] void throw_formatted_kernel_error(const KernelLimits& limits, ErrorCode code,
                                                          fmt::string_view format, fmt::format_args arguments);

/// Throws an `Error` whose message starts with the kernel's label.
template <class... Arguments>
[[noreturn]] void throw_kernel_error(const KernelLimits& limits, ErrorCode code,
                                     fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
  throw_formatted_kernel_error(limits, code, format, fmt::make_format_args(arguments...));
}

}  // namespace cumod::detail
