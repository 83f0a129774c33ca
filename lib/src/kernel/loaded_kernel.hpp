#pragma once

#include <atomic>

#include "context/stream_scope.hpp"
#include "kernel/dynamic_parallelism.hpp"
#include "kernel/launch_validation.hpp"
#include "memory/resource.hpp"
#include "symbols/signature.hpp"

namespace cumod::detail {

class TritonLauncher;

/// One kernel of one loaded module. Its context must be current to construct it.
class LoadedKernel {
 public:
  /// `dynamic_parallelism` is null unless the module uses dynamic parallelism.
  LoadedKernel(const NativeModule& module, KernelInfo info, const DynamicParallelismState* dynamic_parallelism);

  const NativeModule& get_module() const { return module_; }
  ResourceUsage& get_usage() const { return module_.get_usage(); }
  ContextState& get_context() const { return context_; }
  const KernelInfo& get_info() const { return info_; }
  const Signature& get_signature() const { return signature_; }
  const LaunchLabel& get_label() const { return label_; }
  const KernelLimits& get_limits() const { return limits_; }
  CUfunction get_function() const { return function_; }
  /// Identifies the function with its current attributes. Unlike the `CUfunction`, it is never reused.
  std::uint64_t get_unique_id() const { return unique_id_.load(std::memory_order_relaxed); }
  int get_max_block_threads() const { return limits_.max_block_threads; }
  std::size_t get_max_shared_bytes() const { return limits_.max_dynamic_shared_bytes; }
  /// Returns whether the kernel cannot be a graph node: a parent, or a kernel that uses references.
  bool requires_direct_launch() const { return requires_direct_launch_; }
  /// Throws `capture` if the kernel uses references.
  void check_capturable() const;

  /// Returns this object if it is a `TritonLauncher`, which has to select the kernel to launch, and otherwise null.
  const TritonLauncher* find_triton_launcher() const { return triton_launcher_; }

  /// Checks `arguments` against the signature, and calls `consume(index, value, slot)` for each. `value` points to the
  /// bytes that the kernel receives, and `slot` to the resource's slot, or is `nullptr` for a plain value.
  template <class Consume>
  void bind_arguments(std::span<const Argument> arguments, SharedReloadLock& reload_lock, Consume consume) const {
    if (arguments.size() != signature_.size()) throw_argument_mismatch(arguments);
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      const Argument& argument = arguments[index];
      if (!signature_.accepts(index, argument.type)) throw_argument_mismatch(arguments);
      if (argument.resource == nullptr) {
        consume(index, argument.value, nullptr);
        continue;
      }
      const auto& slot = *argument.resource;
      check_resource(index, slot, reload_lock);
      consume(index, argument.value != nullptr ? argument.value : &slot->current->value, &slot);
    }
  }

  /// Calls `validate_launch`, checks the limits that only the driver knows, and enables the function attributes that
  /// `launch` needs. It changes neither the high-water marks nor a limit of the context.
  void prepare_launch(const Launch& launch, ValidatedLaunch& validated) const {
    validate_launch(limits_, launch, validated);
    enable_shared_bytes(validated.shared_bytes);
    if (launch.cooperative || launch.cluster.given() || info_.required_cluster.given() || requires_direct_launch_)
        [[unlikely]] {
      prepare_special_launch(validated);
    }
  }

  /// Queues the kernel, and calls `record_high_water_marks` if the driver accepts the launch.
  void launch(const ValidatedLaunch& validated, void** arguments, const StreamScope& stream) const {
    if (validated.attributes.is_dependent != 0 && !stream.allow_dependent_launch()) [[unlikely]] {
      return launch_serialized(validated, arguments, stream);
    }
    if (requires_direct_launch_) [[unlikely]] {
      launch_special(validated, arguments, stream);
    } else {
      launch_function(validated, arguments, stream.get_native());
    }
    stream.mark_launched();
  }

  /// Opts in to `shared_bytes` of dynamic shared memory if necessary. Throws `does_not_fit`.
  void enable_shared_bytes(std::size_t shared_bytes) const {
    if (shared_bytes > enabled_shared_bytes_.load(std::memory_order_acquire)) opt_in_to_shared_memory(shared_bytes);
  }

  int get_blocks_per_multiprocessor(int block_threads, std::size_t shared_bytes) const;
  void set_carve_out(int percent) const;

  /// The maxima over all launches, which the kernel's next version must support.
  struct LaunchHighWaterMarks {
    std::atomic<std::int64_t> block_threads = 1;
    std::atomic<std::size_t> shared_bytes = 0;
  };
  LaunchHighWaterMarks& get_high_water_marks() const { return high_water_marks_; }

  void record_high_water_marks(const ValidatedLaunch& validated) const {
    atomic_fetch_max(high_water_marks_.block_threads, static_cast<std::int64_t>(compute_volume(validated.block)));
    atomic_fetch_max(high_water_marks_.shared_bytes, std::size_t{validated.shared_bytes});
  }

 protected:
  /// Throws unless the kernel can access the argument `index`, whose `slot` then stays valid while `reload_lock`
  /// exists.
  void check_resource(std::size_t index, const std::shared_ptr<ResourceSlot>& slot,
                      SharedReloadLock& reload_lock) const {
    if (!slot || !slot->get(reload_lock)->is_accessible_from(context_)) throw_inaccessible_resource(index, slot.get());
  }

  const TritonLauncher* triton_launcher_ = nullptr;

 private:
  void prepare_special_launch(const ValidatedLaunch& validated) const;
  int get_cached_occupancy(const ValidatedLaunch& validated) const;
  void check_prelinked_parent(const ValidatedLaunch& validated) const;
  void check_references_bound() const;
  void opt_in_to_shared_memory(std::size_t shared_bytes) const;
  void launch_serialized(ValidatedLaunch validated, void** arguments, const StreamScope& stream) const;
  void launch_special(const ValidatedLaunch& validated, void** arguments, const StreamScope& stream) const;
  void launch_parent(const ValidatedLaunch& validated, void** arguments, const StreamScope& stream) const;
  void launch_function(const ValidatedLaunch& validated, void** arguments, CUstream stream) const;

  [[noreturn, gnu::cold]] void throw_argument_mismatch(std::span<const Argument> arguments) const;
  [[noreturn, gnu::cold]] void throw_inaccessible_resource(std::size_t index, const ResourceSlot* slot) const;
  [[noreturn, gnu::cold]] void throw_launch_failure(const ValidatedLaunch& validated, CUstream stream,
                                                    CUresult result) const;

  const NativeModule& module_;
  ContextState& context_;
  const DynamicParallelismState* dynamic_parallelism_;
  CUfunction function_;
  mutable std::atomic<std::uint64_t> unique_id_;
  mutable std::atomic<std::size_t> enabled_shared_bytes_;
  mutable LaunchHighWaterMarks high_water_marks_;
  mutable std::atomic<bool> allows_non_portable_clusters_ = false;
  /// Packs the shared bytes and block threads of the last cooperative launch with its blocks per SM.
  mutable std::atomic<std::uint64_t> cached_occupancy_ = 0;
  mutable std::mutex attribute_mutex_;
  KernelInfo info_;
  bool requires_direct_launch_ = info_.launches_children || !info_.references.empty();
  Signature signature_;
  LaunchLabel label_;
  KernelLimits limits_;
};

struct KernelSlot : Slot<LoadedKernel> {
  std::atomic<int> carve_out_percent = CU_SHAREDMEM_CARVEOUT_DEFAULT;  ///< A reload applies it to the new version.
};

}  // namespace cumod::detail
