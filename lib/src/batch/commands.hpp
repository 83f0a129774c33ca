#pragma once

#include <variant>

#include "batch/arena.hpp"
#include "batch/captured_graph.hpp"
#include "batch/nesting.hpp"
#include "kernel/loaded_kernel.hpp"

namespace cumod::detail {

/// Up to this size, a kernel transfers a value, so the transfer can be a node of a graph. Larger values use the copy
/// engines.
inline constexpr std::size_t max_kernel_transfer_bytes = 256 << 10;

/// Bytes of a buffer or global. The address is resolved at submission, because a reload can change it.
struct MemoryRange {
  const ResourceSlot* slot;
  std::size_t offset;
  std::size_t size_bytes;

  const ResourcePointer& get_resource() const { return slot->current; }
  CUdeviceptr get_address() const { return slot->current->value + offset; }

  /// Returns the module if the range is in a constant bank, and otherwise null.
  const NativeModule* find_constant_owner() const {
    return slot->current->is_in_space(Space::constant) ? slot->current->module : nullptr;
  }
};

// Each `ArenaRange` below is in the arena of the recording.

struct LaunchCommand {
  const LoadedKernel* kernel;
  ArenaRange parameters;
  ValidatedLaunch launch{};
};

/// A write of up to `max_kernel_transfer_bytes`.
struct WriteCommand {
  MemoryRange destination;
  ArenaRange value;
};

struct LargeWriteCommand {
  MemoryRange destination;
  const std::byte* value;
  bool is_pinned;  ///< False if the staging pool was exhausted.
};

struct ReadCommand {
  MemoryRange source;
  std::size_t result_offset;  ///< Into `BatchResults::get_data`.
};

struct CopyCommand {
  MemoryRange destination;
  MemoryRange source;
};

struct FillCommand {
  const ResourceSlot* destination;  ///< Filled completely, at the size that it has at submission.
  ArenaRange pattern;

  MemoryRange get_destination_range() const { return {destination, 0, destination->current->size_bytes}; }
};

struct GraphCommand {
  const CapturedGraph* graph;
};

/// `Batch::repeat_while` or `Batch::run_if`.
struct ConditionalCommand {
  MemoryRange condition;
  std::int64_t max_pass_count;
  bool is_loop;
  std::size_t result_offset;  ///< Of the number of passes, in `BatchResults::get_data`.
  std::size_t body_size = 0;
};

/// `Batch::run_concurrently`. Its body is a sequence of `BranchCommand`s.
struct ForkCommand {
  std::size_t body_size = 0;
};

struct BranchCommand {
  std::size_t body_size = 0;
};

/// One recorded call of a `Batch`, in the layout of nesting.hpp.
using Command = std::variant<LaunchCommand, WriteCommand, LargeWriteCommand, ReadCommand, CopyCommand, FillCommand,
                             GraphCommand, ConditionalCommand, ForkCommand, BranchCommand>;

/// Returns the memory that `command` writes, unless it is a kernel that writes.
inline std::optional<MemoryRange> find_destination(const Command& command) {
  return visit_variant(
      command, [](const FillCommand& fill) { return std::optional(fill.get_destination_range()); },
      [](const auto& other) -> std::optional<MemoryRange> {
        if constexpr (requires { other.destination; }) return other.destination;
        return std::nullopt;
      });
}

}  // namespace cumod::detail
