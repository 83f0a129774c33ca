#pragma once

#include "batch/step_arguments.hpp"

namespace cumod::detail {

/// The nodes that one step became.
struct StepNodes {
  CUgraphNode kernel = nullptr;         ///< Of a launch or a transfer, or the first test of a condition.
  CUgraphNode repeated_test = nullptr;  ///< At the end of a loop's body.
  CUgraphConditionalHandle handle = 0;
};

/// Adds the nodes of `steps` to `graph` after `dependencies`, and replaces those with the nodes that later work has to
/// follow. Returns one element for each step. Every step must satisfy `can_be_in_graph`, and `context` must be current,
/// or the nodes would not be confined to a green context's SMs.
std::vector<StepNodes> add_graph_nodes(ContextState& context, CUgraph graph, std::span<const Step> steps,
                                       StepArguments& arguments, std::vector<CUgraphNode>& dependencies);

/// Adds the nodes of `steps` to the graph that `stream` is being captured into.
void add_captured_nodes(const StreamScope& stream, std::span<const Step> steps, StepArguments& arguments);

inline CUDA_KERNEL_NODE_PARAMS describe_kernel_node(CUfunction function, const ValidatedLaunch& launch, void** values) {
  const Dimensions& grid = launch.grid;
  const Dimensions& block = launch.block;
  return {function, grid[0], grid[1], grid[2], block[0], block[1], block[2], launch.shared_bytes,
          values,   nullptr, nullptr, nullptr};
}

/// The parameters of a node that tests the condition of a `ConditionalStep`.
class ConditionNodeParameters {
 public:
  ConditionNodeParameters(ContextState& context, const ConditionalStep& step, CUgraphConditionalHandle handle,
                          bool is_first_test)
      : descriptor_(step.descriptor),
        parameters_(describe_kernel_node(context.get_transfer_kernels_slot().peek()->test_condition, {}, &pointer_)) {
    descriptor_.handle = handle;
    descriptor_.is_first_test = is_first_test;
  }
  ConditionNodeParameters(const ConditionNodeParameters&) = delete;
  ConditionNodeParameters& operator=(const ConditionNodeParameters&) = delete;

  const CUDA_KERNEL_NODE_PARAMS& get() const { return parameters_; }

 private:
  ConditionDescriptor descriptor_;
  void* pointer_ = &descriptor_;
  CUDA_KERNEL_NODE_PARAMS parameters_;
};

}  // namespace cumod::detail
