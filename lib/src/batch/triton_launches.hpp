#pragma once

#include "batch/commands.hpp"
#include "kernel/triton_launcher.hpp"

namespace cumod::detail {

/// The Triton launches of a recording that are completed at submission: those that need scratch memory, and those whose
/// variant or tensor maps a reload can change.
class TritonLaunches {
 public:
  /// Appends a launch of the Triton kernel in `slot` to `commands`, and returns its variant. The caller keeps `slot`,
  /// the variant's kernel and the resources of `arguments` alive.
  const LoadedVariant& add_launch(const KernelSlot& slot, const Launch& launch, std::span<const Argument> arguments,
                                  bool is_in_branch, std::vector<Command>& commands, Arena& arena,
                                  SharedReloadLock& reload_lock);

  /// Selects the variants and writes the parameters again for the current versions of reloadable handles.
  void rebind_handles(std::span<Command> commands, Arena& arena, SharedReloadLock& reload_lock);

  /// Returns the size of the scratch memory of all launches. Launches that cannot overlap share one range of it.
  std::size_t plan_scratch(std::span<const Command> commands);
  /// Writes the ranges that `plan_scratch` assigned, in the memory at `address`, into the parameters.
  void write_scratch_addresses(CUdeviceptr address, std::span<const Command> commands, Arena& arena) const;

  void retain_in_capture(const StreamScope& stream) const;

  bool is_empty() const { return records_.empty(); }
  /// Forgets the launches whose command index is at least `command_count`.
  void truncate(std::size_t command_count);
  void clear() noexcept;

 private:
  struct SavedArgument {
    ArenaRange value;  ///< In `saved_values_`.
    std::shared_ptr<ResourceSlot> resource;
    ArgumentType type;
  };
  struct Record {
    std::size_t command_index;
    const LoadedVariant* variant;
    bool is_in_branch;
    std::size_t scratch_offset = 0;

    std::shared_ptr<const LoadedKernel> launcher{};  ///< Owns `variant`. Null if `reloadable_slot` does.
    const KernelSlot* reloadable_slot = nullptr;
    /// The version of `reloadable_slot` that the command is bound to.
    std::uint64_t launcher_id = 0;
    bool has_reloadable_arguments = false;
    Launch launch{};
    std::size_t first_argument = 0;  ///< In `saved_arguments_`.
    std::size_t argument_count = 0;
  };

  std::vector<Record> records_;
  std::vector<SavedArgument> saved_arguments_;
  Arena saved_values_;
};

}  // namespace cumod::detail
