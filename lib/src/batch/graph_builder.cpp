#include "batch/graph_builder.hpp"

namespace cumod::detail {
namespace {

/// The end of a sequence of nodes.
struct Frontier {
  CUgraph graph;
  std::vector<CUgraphNode> nodes;
  bool is_in_conditional = false;
  /// Whether `nodes` is one kernel of the application, which a dependent launch may overlap.
  bool is_launch = false;

  /// Makes `node` depend on `nodes`, and the only node of the frontier.
  void append(CUgraphNode node, const CUgraphEdgeData& edge = {}) {
    for (CUgraphNode dependency : nodes) cuda().cuGraphAddDependencies(graph, &dependency, &node, &edge, 1);
    nodes.assign(1, node);
    is_launch = false;
  }
};

class GraphBuilder {
 public:
  GraphBuilder(ContextState& context, std::span<const Step> steps, StepArguments& arguments)
      : context_(context), steps_(steps), arguments_(arguments), nodes_(steps.size()) {}

  std::vector<StepNodes> build(Frontier& frontier) && {
    add_sequence(steps_, frontier);
    return std::move(nodes_);
  }

 private:
  void add_sequence(std::span<const Step> steps, Frontier& frontier) {
    for_each_outermost(steps, [&](const Step& step) {
      StepNodes& nodes = nodes_[static_cast<std::size_t>(&step - steps_.data())];
      visit_variant(
          step, [&](const LaunchStep& launch) { nodes.kernel = add_launch(*launch.command, frontier); },
          [&](const TransferStep& transfer) {
            nodes.kernel = add_kernel(
                describe_kernel_node(transfer.function, transfer.launch, arguments_.get_pointers(transfer)), frontier);
          },
          [&](const CommitStep& commit) { add_commit(commit, frontier); },
          [&](const GraphStep& child) {
            frontier.append(call_for_result(cuda().cuGraphAddChildGraphNode, frontier.graph, nullptr, std::size_t{0},
                                            child.graph->get_native()));
          },
          [&](const ConditionalStep& conditional) { nodes = add_conditional(conditional, get_body(step), frontier); },
          [&](const ForkStep&) { add_fork(get_body(step), frontier); },
          [&](const BranchStep&) { add_sequence(get_body(step), frontier); }, [](const DirectStep&) {});
    });
  }

  static CUgraphNode add_kernel(const CUDA_KERNEL_NODE_PARAMS& parameters, Frontier& frontier,
                                const CUgraphEdgeData& edge = {}) {
    CUgraphNode node =
        call_for_result(cuda().cuGraphAddKernelNode, frontier.graph, nullptr, std::size_t{0}, &parameters);
    frontier.append(node, edge);
    return node;
  }

  CUgraphNode add_launch(const LaunchCommand& command, Frontier& frontier) {
    CUgraphEdgeData edge{};
    // CUDA does not document programmatic edges in the body of a conditional node.
    if (command.launch.attributes.is_dependent != 0 && frontier.is_launch && !frontier.is_in_conditional) {
      edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
      edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    }
    CUgraphNode node = add_kernel(
        describe_kernel_node(command.kernel->get_function(), command.launch, arguments_.get_pointers(command)),
        frontier, edge);
    frontier.is_launch = true;
    const LaunchConfig config(command.launch, nullptr);
    for (const CUlaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
      if (attribute.id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
        cuda().cuGraphKernelNodeSetAttribute(node, attribute.id, &attribute.value);
    }
    return node;
  }

  void add_commit(const CommitStep& commit, Frontier& frontier) const {
    CUDA_MEMCPY3D copy{};
    copy.srcMemoryType = commit.is_source_pinned ? CU_MEMORYTYPE_UNIFIED : CU_MEMORYTYPE_DEVICE;
    copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    copy.srcDevice = commit.source;
    copy.dstDevice = commit.destination;
    copy.WidthInBytes = commit.size_bytes;
    copy.Height = copy.Depth = 1;
    frontier.append(call_for_result(cuda().cuGraphAddMemcpyNode, frontier.graph, nullptr, std::size_t{0}, &copy,
                                    context_.get_handle()));
  }

  static void add_generic_node(CUgraphNodeParams& parameters, Frontier& frontier) {
    frontier.append(
        call_for_result(cuda().cuGraphAddNode, frontier.graph, nullptr, nullptr, std::size_t{0}, &parameters));
  }

  StepNodes add_conditional(const ConditionalStep& step, std::span<const Step> body, Frontier& frontier) {
    StepNodes nodes;
    nodes.handle =
        call_for_result(cuda().cuGraphConditionalHandleCreate, frontier.graph, context_.get_handle(), 0U, 0U);
    nodes.kernel = add_kernel(ConditionNodeParameters(context_, step, nodes.handle, true).get(), frontier);
    CUgraphNodeParams parameters{};
    parameters.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
    parameters.conditional.handle = nodes.handle;
    parameters.conditional.type = step.descriptor.is_loop ? CU_GRAPH_COND_TYPE_WHILE : CU_GRAPH_COND_TYPE_IF;
    parameters.conditional.size = 1;
    parameters.conditional.ctx = context_.get_handle();
    add_generic_node(parameters, frontier);
    Frontier body_frontier{parameters.conditional.phGraph_out[0], {}, true};
    add_sequence(body, body_frontier);
    if (step.descriptor.is_loop)
      nodes.repeated_test =
          add_kernel(ConditionNodeParameters(context_, step, nodes.handle, false).get(), body_frontier);
    return nodes;
  }

  void add_fork(std::span<const Step> branches, Frontier& frontier) {
    if (frontier.nodes.size() > 1) {  // Otherwise consecutive forks would need an edge for each pair of branches.
      CUgraphNodeParams join{};
      join.type = CU_GRAPH_NODE_TYPE_EMPTY;
      add_generic_node(join, frontier);
    }
    frontier.is_launch = false;
    std::vector<CUgraphNode> ends;
    for_each_outermost(branches, [&](const Step& branch) {
      Frontier branch_frontier = frontier;
      add_sequence({&branch, 1 + get_body_size(branch)}, branch_frontier);
      if (branch_frontier.nodes != frontier.nodes)
        ends.insert(ends.end(), branch_frontier.nodes.begin(), branch_frontier.nodes.end());
    });
    if (!ends.empty()) frontier.nodes = std::move(ends);
  }

  ContextState& context_;
  std::span<const Step> steps_;
  StepArguments& arguments_;
  std::vector<StepNodes> nodes_;
};

}  // namespace

std::vector<StepNodes> add_graph_nodes(ContextState& context, CUgraph graph, std::span<const Step> steps,
                                       StepArguments& arguments, std::vector<CUgraphNode>& dependencies) {
  Frontier frontier{graph, dependencies};
  std::vector<StepNodes> nodes = GraphBuilder(context, steps, arguments).build(frontier);
  dependencies = std::move(frontier.nodes);
  return nodes;
}

void add_captured_nodes(const StreamScope& stream, std::span<const Step> steps, StepArguments& arguments) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph graph = nullptr;
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;  // A full dependency satisfies every kind of edge.
  std::size_t node_count = 0;
  cuda().cuStreamGetCaptureInfo(stream.get_native(), &status, nullptr, &graph, &nodes, &edges, &node_count);
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
    throw_driver_error("Batch::submit", CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  std::vector<CUgraphNode> dependencies(nodes, nodes + node_count);
  add_graph_nodes(stream.get_context(), graph, steps, arguments, dependencies);
  cuda().cuStreamUpdateCaptureDependencies(stream.get_native(), dependencies.data(), nullptr, dependencies.size(),
                                           CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

}  // namespace cumod::detail
