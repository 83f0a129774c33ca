#pragma once

#include "batch/commands.hpp"
#include "batch/results.hpp"
#include "batch/triton_launches.hpp"

namespace cumod::detail {

/// The validated commands of a batch, with their values and the objects that they keep alive. An `add` function that
/// throws adds no command.
class Recording {
 public:
  using SlotPointer = std::shared_ptr<ResourceSlot>;

  explicit Recording(std::shared_ptr<ContextState> context) : context_(std::move(context)) {}

  void add_launch(const std::shared_ptr<KernelSlot>& slot, const Launch& launch, std::span<const Argument> arguments);
  void add_write(const SlotPointer& destination, const void* values, const ElementRange& elements);
  PendingBytes add_read(const SlotPointer& source, const ElementRange& elements);
  void add_copy(const SlotPointer& destination, const SlotPointer& source);
  void add_fill(const SlotPointer& destination, ByteSpan pattern);
  void add_graph(const std::shared_ptr<const CapturedGraph>& graph);
  /// `record_body` adds the commands of the body. Without `max_pass_count` the body is not a loop. Returns the number
  /// of passes.
  PendingBytes add_conditional(const SlotPointer& condition, std::optional<std::int64_t> max_pass_count,
                               const std::function<void()>& record_body);
  void add_fork(std::size_t branch_count, const std::function<void(std::size_t)>& record_branch);
  void clear() noexcept;

  /// Throws `invalid_argument`, naming `function`, while a body is being recorded.
  void check_not_in_body(const char* function) const;

  /// Validates the commands that use reloadable handles against their current versions, and updates them. They stay
  /// valid while `reload_lock` exists.
  void rebind_handles(SharedReloadLock& reload_lock);

  /// Makes the graph that `stream` is captured into own the kernels, resources and pinned memory of all commands.
  void retain_in_capture(const StreamScope& stream);

  ContextState& get_context() const { return *context_; }
  std::span<const Command> get_commands() const { return commands_; }
  const Arena& get_arena() const { return arena_; }
  std::size_t get_call_count() const { return commands_.size() - branch_count_; }
  /// Includes the loops that were discarded because their body threw.
  std::size_t get_loop_count() const { return loop_count_; }
  /// Returns null if there is no read and no conditional.
  BatchResults* find_results() const { return results_.get(); }
  /// Returns whether a `Pending` may read the results.
  bool are_results_referenced() const { return results_.use_count() > 1; }

  /// Allocates device memory in the order of `stream`, which lasts until the submitted work has completed.
  CUdeviceptr allocate_device_memory(std::size_t size_bytes, StreamRef stream);

  /// Calls `allocate_device_memory` for the scratch memory of Triton launches, and completes their parameters.
  void allocate_triton_scratch(StreamRef stream);

  /// Returns pinned memory that lasts until the submitted work has completed, or null if the staging pool is exhausted.
  std::byte* lease_pinned_memory(std::size_t size_bytes);

 private:
  enum class MemoryAccess { read, write };

  struct ReloadableLaunch {
    std::size_t command_index;
    const KernelSlot* slot;
    std::uint64_t validated_kernel_id;
    Launch launch;
  };
  struct ReloadableArgument {
    ArenaRange value;
    const ResourceSlot* slot;
  };
  struct ReloadableRange {
    const ResourceSlot* slot;
    ElementRange elements;
  };

  const Resource& validate_and_retain(const SlotPointer& slot, MemoryAccess access, SharedReloadLock& reload_lock);
  MemoryRange resolve_range(const ResourceSlot& slot, const ElementRange& elements);
  /// Appends `header` and the commands that `record_body` adds, or nothing if that throws.
  template <class Header, class RecordBody>
  void add_nested(const Header& header, RecordBody record_body);
  /// Throws `wrong_context`, with the subject that `describe` returns, unless `owner` is the batch's context.
  template <class Describe>
  void check_context(const ContextState& owner, Describe describe) const;
  BatchResults& get_results();
  void add_triton_launch(const std::shared_ptr<KernelSlot>& slot, const Launch& launch,
                         std::span<const Argument> arguments, SharedReloadLock& reload_lock);
  void add_large_write(const MemoryRange& destination, ByteSpan value);
  /// Appends `object` to `retained`, unless an object with the same `owner` was appended recently.
  template <class T>
  void retain(const std::shared_ptr<T>& object, const void* owner, std::vector<std::shared_ptr<T>>& retained);
  void retain(const SlotPointer& slot);
  /// Retains `slot` if it is reloadable, and otherwise `kernel`.
  void retain_kernel(const std::shared_ptr<KernelSlot>& slot, const std::shared_ptr<const LoadedKernel>& kernel);

  std::shared_ptr<ContextState> context_;
  std::vector<Command> commands_;
  Arena arena_;
  std::size_t branch_count_ = 0;
  std::size_t loop_count_ = 0;
  int body_depth_ = 0;
  int conditional_depth_ = 0;
  std::vector<StagingLease> leases_;
  std::vector<std::shared_ptr<const void>> other_objects_;  ///< Graphs, and memory that the plan uses.
  std::vector<Bytes> pageable_values_;
  std::shared_ptr<BatchResults> results_;
  std::vector<std::shared_ptr<const LoadedKernel>> kernels_;  ///< Each keeps its whole module alive.
  std::vector<std::shared_ptr<KernelSlot>> reloadable_kernels_;
  std::vector<SlotPointer> resources_;
  std::array<const void*, 32> recently_retained_{};
  bool has_reloadable_handles_ = false;
  std::vector<ReloadableLaunch> reloadable_launches_;
  std::vector<ReloadableArgument> reloadable_arguments_;
  std::vector<ReloadableRange> reloadable_ranges_;
  TritonLaunches triton_launches_;
};

}  // namespace cumod::detail
