#pragma once

#include "batch/commands.hpp"

namespace cumod::detail {

/// A launch of the application's kernel.
struct LaunchStep {
  const LaunchCommand* command;
};

/// A launch of one of cumod's transfer kernels.
struct TransferStep {
  CUfunction function;
  ValidatedLaunch launch;
  ArenaRange parameter;  ///< In `Plan::parameters`. It covers the bytes that the kernel reads.
  /// If set, the direct call of this command does the work of this step, and of a `CommitStep` after it.
  const Command* equivalent_command;
};

/// Copies the values that a `TransferStep` has staged into a module's constant bank.
struct CommitStep {
  const NativeModule* module;
  CUdeviceptr destination;
  CUdeviceptr source;
  std::size_t size_bytes;
  bool is_source_pinned;
};

/// A command that is executed like the direct call, and is never part of a graph.
struct DirectStep {
  const Command* command;
};

/// A launch of a captured graph, which becomes a child graph node.
struct GraphStep {
  const CapturedGraph* graph;
};

struct ConditionalStep {
  ConditionDescriptor descriptor;  ///< Without the members that depend on the node.
  std::size_t body_size = 0;
  bool fits_graph = false;  ///< Whether the body has no `DirectStep`.
};

/// Its body is a sequence of `BranchStep`s.
struct ForkStep {
  std::size_t body_size = 0;
  bool fits_graph = false;
};

struct BranchStep {
  std::size_t body_size = 0;
  bool fits_graph = false;
};

/// One unit of work for the GPU, in the layout of nesting.hpp. Several commands may become one step, and one command
/// may become several.
using Step =
    std::variant<LaunchStep, TransferStep, CommitStep, DirectStep, GraphStep, ConditionalStep, ForkStep, BranchStep>;

/// Returns whether `step`, with its body, can be nodes of a graph.
inline bool can_be_in_graph(const Step& step) {
  return visit_variant(
      step, [](const DirectStep&) { return false; },
      [](const auto& other) {
        if constexpr (requires { other.fits_graph; }) return other.fits_graph;
        return true;
      });
}

/// Returns whether `step` is a loop, a condition or a fork, which stream calls can only execute serially.
inline bool is_control_flow(const Step& step) {
  return std::holds_alternative<ConditionalStep>(step) || std::holds_alternative<ForkStep>(step);
}

/// The steps that have the effect of a recording. It points into that recording.
struct Plan {
  /// The memory that the plan lacked. It uses slower steps instead.
  struct MissingMemory {
    std::size_t payload_bytes = 0;
    std::vector<const NativeModule*> constant_staging_owners;

    bool is_empty() const { return payload_bytes == 0 && constant_staging_owners.empty(); }
  };

  std::vector<Step> steps;
  Arena parameters;
  /// The modules whose constants the steps write, in lock order.
  std::vector<const NativeModule*> constant_owners;
  /// Whether a `CommitStep` also writes the old values of the bytes between two written constants.
  bool rewrites_gaps = false;
  MissingMemory missing_memory;

  /// Keeps the capacity.
  void clear() {
    steps.clear();
    parameters.clear();
    constant_owners.clear();
    rewrites_gaps = false;
    missing_memory.payload_bytes = 0;
    missing_memory.constant_staging_owners.clear();
  }
};

}  // namespace cumod::detail
