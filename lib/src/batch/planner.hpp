#pragma once

#include "batch/plan.hpp"
#include "batch/recording.hpp"

namespace cumod::detail {

/// What a plan may use besides the recording.
struct PlanResources {
  /// If null, every command becomes a `DirectStep`.
  const TransferKernels* transfer_kernels = nullptr;
  /// Pinned memory for the values of writes that exceed a kernel parameter.
  std::span<std::byte> payload_memory{};
  /// Device memory for an `int64_t` for each loop. Required with `transfer_kernels`.
  CUdeviceptr counter_memory = 0;
  /// Whether the steps become part of the application's graph, which may run at any time and takes no lock.
  bool is_captured = false;
  /// Whether one copy may write several constants and the old values between them.
  bool may_rewrite_gaps = true;
};

/// Replaces `plan` with the plan of `recording`, in which consecutive writes are one scatter kernel and consecutive
/// reads one gather kernel. It calls no driver function, and reuses the capacity of `plan`.
void make_plan(const Recording& recording, const PlanResources& resources, Plan& plan);

}  // namespace cumod::detail
