#pragma once

#include <mutex>
#include <optional>

#include "batch/graph_builder.hpp"

namespace cumod::detail {

/// The properties of a step that its node cannot change after instantiation.
using NodeKey = std::array<std::uint64_t, 3>;

/// `step` must not be a `DirectStep`.
inline NodeKey get_node_key(const Step& step) {
  return visit_variant(
      step,
      [](const LaunchStep& launch) {
        const auto& [cluster, is_cooperative, is_dependent] = launch.command->launch.attributes;
        return NodeKey{launch.command->kernel->get_unique_id(), is_cooperative + 2U * is_dependent,
                       cluster[0] << 16U | cluster[1] << 8U | cluster[2]};
      },
      [](const TransferStep& transfer) {
        return NodeKey{0, std::bit_cast<std::uintptr_t>(transfer.function), 0};
      },
      [](const CommitStep& commit) {
        return NodeKey{commit.module->get_unique_id(), commit.destination,
                       commit.size_bytes << 32U | (commit.source & 0xFFFFFFFFU)};
      },
      [](const GraphStep& child) {
        return NodeKey{child.graph->get_unique_id(), 0, 0};
      },
      [](const ConditionalStep& conditional) {
        return NodeKey{0, 1U + conditional.descriptor.is_loop, conditional.body_size};
      },
      [](const ForkStep& fork) {
        return NodeKey{0, 3, fork.body_size};
      },
      [](const BranchStep& branch) {
        return NodeKey{0, 4, branch.body_size};
      },
      [](const DirectStep&) { return NodeKey{}; });
}

/// A `CUgraphExec` of steps, whose kernel parameters and launch dimensions are patched before each launch.
class ExecutableGraph {
 public:
  /// The preconditions are those of `add_graph_nodes`.
  ExecutableGraph(ContextState& context, std::span<const Step> steps, StepArguments& arguments);

  /// Returns whether the graph can be patched to execute `steps`.
  bool matches(std::span<const Step> steps) const {
    return std::ranges::equal(steps, nodes_, {}, get_node_key, &Node::key);
  }

  /// Returns false, with nothing queued, if a driver call fails.
  bool launch(std::span<const Step> steps, StepArguments& arguments, CUstream stream);

  std::size_t get_node_count() const { return nodes_.size(); }
  /// Returns whether a module or a captured graph of its steps was dropped.
  bool uses_dropped_object() const;

 private:
  /// The nodes of one step, and the values that they hold.
  struct Node {
    NodeKey key;
    StepNodes handles;
    ValidatedLaunch launch{};
    std::vector<std::byte> parameters{};

    bool holds(const ValidatedLaunch& new_launch, ByteSpan new_parameters) const;
    /// Stores the values if `patch` returns true, and otherwise matches no values.
    template <class Patch>
    bool update(const ValidatedLaunch& new_launch, ByteSpan new_parameters, Patch patch);
  };

  bool patch_node(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS& parameters) const;
  bool patch_condition(const Node& node, const ConditionalStep& step) const;

  ContextState& context_;
  NativeGraph graph_;
  std::optional<NativeGraphExec> executable_;
  std::mutex mutex_;
  std::vector<Node> nodes_;
  std::vector<std::weak_ptr<const void>> used_objects_;
};

}  // namespace cumod::detail
