#pragma once

#include <optional>

#include <cumod/description.hpp>

#include "format/call_graph.hpp"
#include "kernel/pending_launches.hpp"
#include "memory/native_module.hpp"

namespace cumod::detail {

/// The resources of a module that uses dynamic parallelism. They outlive the `CUmodule`.
class DynamicParallelismState {
 public:
  /// Prepares the kernels of `module` for device-side launches. The module's context must be current.
  void initialize(const NativeModule& module);

  /// Frees the resources after the module was unloaded. The root context must be current.
  void release() noexcept;

  /// Whether the module contains the launch wrappers, which retry a launch that finds no pending launch slot.
  bool has_retries() const { return has_retries_; }

  /// The slots for a launch of `parent` with `thread_count` threads and this `Launch::children`.
  SlotRequest make_slot_request(const KernelInfo& parent, double thread_count,
                                std::optional<std::size_t> child_count) const;

 private:
  void connect_error_counters(const NativeModule& module);
  void configure_wrappers(const NativeModule& module);

  ContextState* context_ = nullptr;
  LaunchGraph launch_graph_;
  bool has_retries_ = false;
  DeviceLaunchErrorMonitor::Record* record_ = nullptr;
  DeviceLaunchErrors* errors_ = nullptr;
  CUdeviceptr staging_ = 0;
};

}  // namespace cumod::detail
