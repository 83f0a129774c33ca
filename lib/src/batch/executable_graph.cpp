#include "batch/executable_graph.hpp"

#include <cstring>

namespace cumod::detail {
namespace {

ByteSpan get_descriptor_bytes(const ConditionalStep& step) {
  static_assert(std::has_unique_object_representations_v<ConditionDescriptor>);
  return std::as_bytes(std::span(&step.descriptor, 1));
}

}  // namespace

inline bool ExecutableGraph::Node::holds(const ValidatedLaunch& new_launch, ByteSpan new_parameters) const {
  return parameters.size() == new_parameters.size() && launch == new_launch &&
         (parameters.empty() || std::memcmp(parameters.data(), new_parameters.data(), parameters.size()) == 0);
}

template <class Patch>
inline bool ExecutableGraph::Node::update(const ValidatedLaunch& new_launch, ByteSpan new_parameters, Patch patch) {
  if (holds(new_launch, new_parameters)) return true;
  launch.grid = {};
  parameters.resize(new_parameters.size());
  std::copy_n(new_parameters.data(), new_parameters.size(), parameters.data());
  if (!patch()) return false;
  launch = new_launch;
  return true;
}

ExecutableGraph::ExecutableGraph(ContextState& context, std::span<const Step> steps, StepArguments& arguments)
    : context_(context), graph_(context, call_for_result(cuda().cuGraphCreate, 0U)) {
  std::vector<CUgraphNode> dependencies;
  const std::vector<StepNodes> handles = add_graph_nodes(context, graph_.get(), steps, arguments, dependencies);
  executable_.emplace(context, call_for_result(cuda().cuGraphInstantiateWithFlags, graph_.get(), 0ULL));

  const void* last_object = nullptr;
  const auto add_used_object = [&](const auto& object) {
    if (std::exchange(last_object, &object) != &object) used_objects_.emplace_back(object.weak_from_this());
  };
  const auto is_unchanged = [] { return true; };
  for (std::size_t index = 0; index < steps.size(); ++index) {
    Node& node = nodes_.emplace_back(Node{get_node_key(steps[index]), handles[index]});
    visit_variant(
        steps[index],
        [&](const LaunchStep& launch) {
          node.update(launch.command->launch, arguments.get_bytes(*launch.command), is_unchanged);
          add_used_object(launch.command->kernel->get_module());
        },
        [&](const TransferStep& transfer) {
          node.update(transfer.launch, arguments.get_bytes(transfer), is_unchanged);
        },
        [&](const ConditionalStep& conditional) { node.update({}, get_descriptor_bytes(conditional), is_unchanged); },
        [&](const CommitStep& commit) { add_used_object(*commit.module); },
        [&](const GraphStep& child) { add_used_object(*child.graph); }, [](const auto&) {});
  }
}

inline bool ExecutableGraph::patch_node(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS& parameters) const {
  return context_.get_driver().cuGraphExecKernelNodeSetParams.call_unchecked(executable_->get(), node, &parameters) ==
         CUDA_SUCCESS;
}

bool ExecutableGraph::patch_condition(const Node& node, const ConditionalStep& step) const {
  auto [first_test, repeated_test, handle] = node.handles;
  return patch_node(first_test, ConditionNodeParameters(context_, step, handle, true).get()) &&
         (repeated_test == nullptr ||
          patch_node(repeated_test, ConditionNodeParameters(context_, step, handle, false).get()));
}

bool ExecutableGraph::launch(std::span<const Step> steps, StepArguments& arguments, CUstream stream) {
  const std::scoped_lock lock(mutex_);
  const LoadedKernel* last_kernel = nullptr;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    Node& node = nodes_[index];
    const auto update_kernel = [&](CUfunction function, const auto& call) {
      return node.update(call.launch, arguments.get_bytes(call), [&] {
        return patch_node(node.handles.kernel,
                          describe_kernel_node(function, call.launch, arguments.get_pointers(call)));
      });
    };
    bool is_updated = true;
    if (const auto* launch = std::get_if<LaunchStep>(&steps[index])) {
      last_kernel = launch->command->kernel;
      is_updated = update_kernel(last_kernel->get_function(), *launch->command);
    } else if (const auto* transfer = std::get_if<TransferStep>(&steps[index])) {
      is_updated = update_kernel(transfer->function, *transfer);
    } else if (const auto* conditional = std::get_if<ConditionalStep>(&steps[index])) {
      is_updated =
          node.update({}, get_descriptor_bytes(*conditional), [&] { return patch_condition(node, *conditional); });
    }
    if (!is_updated) return false;
  }
  if (context_.get_driver().cuGraphLaunch.call_unchecked(executable_->get(), stream) != CUDA_SUCCESS) return false;
  if (last_kernel != nullptr) last_kernel->get_label().mark_launched();
  return true;
}

bool ExecutableGraph::uses_dropped_object() const {
  return std::ranges::any_of(used_objects_, [](const auto& object) { return object.expired(); });
}

}  // namespace cumod::detail
