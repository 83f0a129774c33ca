// Graphs, user objects and stream capture.
#include <cstring>
#include <set>

#include "fake_driver/kernels.hpp"
#include "support/variant.hpp"

namespace fake_driver {
namespace {

using cumod::detail::visit_variant;

GraphContent& find_template(CUgraph graph) { return find_object(to_key(graph), "graph template").graph; }

CUresult add_node(CUgraphNode* handle, CUgraph graph, GraphNode node) {
  node.handle = ++get_state().last_handle;
  *handle = std::bit_cast<CUgraphNode>(node.handle);
  find_template(graph).nodes.push_back(std::move(node));
  return CUDA_SUCCESS;
}

/// Calls `visit(node)` for the nodes of `graph` at all depths.
template <class Visit>
void for_each_node(GraphContent& graph, const Visit& visit) {
  for (GraphNode& node : graph.nodes) {
    visit(node);
    if (auto* child = std::get_if<ChildGraphNode>(&node.content)) for_each_node(child->graph, visit);
    if (auto* conditional = std::get_if<ConditionalNode>(&node.content)) for_each_node(conditional->body, visit);
  }
}

/// Returns the topological order that prefers the latest node, so that a missing edge changes the result.
std::vector<const GraphNode*> sort_nodes(const GraphContent& graph) {
  std::vector<const GraphNode*> sorted;
  std::set<std::uintptr_t> visited;
  const auto visit = [&](const auto& self, const GraphNode& node) -> void {
    if (!visited.insert(node.handle).second) return;
    std::for_each(node.dependencies.rbegin(), node.dependencies.rend(), [&](CUgraphNode dependency) {
      self(self, *std::ranges::lower_bound(graph.nodes, to_key(dependency), {}, &GraphNode::handle));
    });
    sorted.push_back(&node);
  };
  std::for_each(graph.nodes.rbegin(), graph.nodes.rend(), [&](const GraphNode& node) { visit(visit, node); });
  return sorted;
}

void execute_graph(const GraphContent& graph) {
  for (const GraphNode* node : sort_nodes(graph)) {
    visit_variant(
        node->content, [](const Launched& launch) { emulate_kernel(launch); },
        [](const ActionNode& action) {
          if (action.action) action.action();
        },
        [](const ChildGraphNode& child) { execute_graph(child.graph); },
        [](const ConditionalNode& conditional) {
          for (bool is_first = true; (is_first || conditional.is_loop) && get_state().conditions.at(conditional.handle);
               is_first = false) {
            execute_graph(conditional.body);
          }
        });
  }
}

CUresult instantiate_graph(CUgraphExec* executable, CUgraph graph) {
  GraphContent content = find_template(graph);
  for_each_node(content, [&](GraphNode& node) {
    if (auto* conditional = std::get_if<ConditionalNode>(&node.content))
      conditional->body = find_template(*conditional->body_template);
  });
  create_object(executable, "graph");
  find_object(to_key(*executable), "graph").graph = std::move(content);
  return CUDA_SUCCESS;
}

CUresult launch_graph(CUgraphExec executable, CUstream stream) {
  if (resolve_stream(stream).is_capturing) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  GraphContent content = find_object(to_key(executable), "graph").graph;
  std::vector<std::uintptr_t> accessed;
  for_each_node(content, [&](GraphNode& node) {
    if (auto* launch = std::get_if<Launched>(&node.content)) {
      launch->stream = stream;
      get_state().launches.push_back(*launch);
      std::ranges::copy(list_accessed(*launch), std::back_inserter(accessed));
    } else if (const auto* action = std::get_if<ActionNode>(&node.content)) {
      std::ranges::copy(action->accessed, std::back_inserter(accessed));
    }
  });
  enqueue(stream, std::move(accessed), [content = std::move(content)] { execute_graph(content); });
  mark_read(stream);
  return CUDA_SUCCESS;
}

CUresult add_generic_node(CUgraphNode* node, CUgraph graph, CUgraphNodeParams& parameters) {
  if (parameters.type == CU_GRAPH_NODE_TYPE_EMPTY) return add_node(node, graph, {ActionNode{}});
  CUDA_CONDITIONAL_NODE_PARAMS& conditional = parameters.conditional;
  const auto body = std::make_shared<CUgraph>(std::bit_cast<CUgraph>(add_object({"graph template", to_key(graph)})));
  conditional.phGraph_out = body.get();
  return add_node(node, graph,
                  {ConditionalNode{conditional.handle, conditional.type == CU_GRAPH_COND_TYPE_WHILE, body, {}}});
}

void add_capture_handlers(Handlers& on) {
  on.cuThreadExchangeStreamCaptureMode = [](CUstreamCaptureMode*) { return CUDA_SUCCESS; };
  on.cuStreamBeginCapture = [](CUstream handle, CUstreamCaptureMode) {
    State& state = get_state();
    Object& stream = resolve_stream(handle);
    state.capturing = handle;
    state.captured_graph = std::bit_cast<CUgraph>(add_object({"graph template", stream.owner}));
    ++state.capture_count;
    stream.is_capturing = true;
    return CUDA_SUCCESS;
  };
  on.cuStreamEndCapture = [](CUstream stream, CUgraph* graph) {
    return stream == get_state().capturing ? set_output(graph, end_current_capture()) : CUDA_ERROR_ILLEGAL_STATE;
  };
  on.cuStreamGetCaptureInfo = [](CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                                 const CUgraphNode** dependencies, auto, std::size_t* dependency_count) {
    const Object& stream = resolve_stream(handle);
    if (id != nullptr) *id = get_state().capture_count;
    if (graph != nullptr) *graph = get_state().captured_graph;
    if (dependencies != nullptr) *dependencies = stream.captured_dependencies.data();
    if (dependency_count != nullptr) *dependency_count = stream.captured_dependencies.size();
    return set_output(status, stream.is_capturing);
  };
  on.cuStreamUpdateCaptureDependencies = [](CUstream handle, CUgraphNode* nodes, auto, std::size_t count, unsigned) {
    Object& stream = resolve_stream(handle);
    stream.captured_dependencies.assign(nodes, nodes + count);
    return stream.is_capturing ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
  };
  on.cuUserObjectCreate = [](CUuserObject* object, void* pointer, CUhostFn destroy, unsigned, unsigned) {
    get_state().user_objects[++get_state().last_handle] = {pointer, destroy};
    return set_output(object, std::bit_cast<CUuserObject>(get_state().last_handle));
  };
  on.cuGraphRetainUserObject = [](CUgraph graph, CUuserObject object, unsigned, unsigned) {
    find_template(graph).user_objects.push_back(get_state().user_objects.at(to_key(object)));
    return CUDA_SUCCESS;
  };
  on.cuUserObjectRelease = [](CUuserObject object, unsigned) {
    get_state().user_objects.erase(to_key(object));
    return CUDA_SUCCESS;
  };
}

}  // namespace

void capture_action(Object& stream, ActionNode action) {
  CUgraphNode node = nullptr;
  add_node(&node, get_state().captured_graph, {std::move(action), 0, stream.captured_dependencies});
  stream.captured_dependencies = {node};
}

CUgraph end_current_capture() {
  get_state().capturing = nullptr;
  for (auto& [handle, object] : get_state().objects) {
    object.is_capturing &= object.kind != "stream";
    object.captured_dependencies.clear();
  }
  return std::exchange(get_state().captured_graph, nullptr);
}

void add_graph_handlers(Handlers& on) {
  add_capture_handlers(on);
  on.cuGraphCreate = [](CUgraph* graph, unsigned) { return create_object(graph, "graph template"); };
  on.cuGraphDestroy = [](CUgraph graph) { return remove_object(to_key(graph), "graph template"); };
  on.cuGraphAddKernelNode = [](CUgraphNode* node, CUgraph graph, auto, auto, const CUDA_KERNEL_NODE_PARAMS* kernel) {
    return add_node(node, graph, {describe_node(*kernel)});
  };
  on.cuGraphAddMemcpyNode = [](CUgraphNode* node, CUgraph graph, auto, auto, const CUDA_MEMCPY3D* copy, CUcontext) {
    const auto action = [destination = copy->dstDevice, source = copy->srcDevice, size_bytes = copy->WidthInBytes] {
      if (access_memory(destination, size_bytes) != nullptr && access_memory(source, size_bytes) != nullptr)
        std::memmove(std::bit_cast<void*>(destination), std::bit_cast<const void*>(source), size_bytes);
    };
    return add_node(node, graph, {ActionNode{{copy->dstDevice, copy->srcDevice}, action}});
  };
  on.cuGraphAddChildGraphNode = [](CUgraphNode* node, CUgraph graph, auto, auto, CUgraph child) {
    const auto is_conditional = [](const GraphNode& other) {
      return std::holds_alternative<ConditionalNode>(other.content);
    };
    if (std::ranges::any_of(find_template(child).nodes, is_conditional)) return CUDA_ERROR_NOT_SUPPORTED;
    return add_node(node, graph, {ChildGraphNode{find_template(child)}});
  };
  on.cuGraphAddNode = [](CUgraphNode* node, CUgraph graph, auto, auto, auto, CUgraphNodeParams* parameters) {
    return add_generic_node(node, graph, *parameters);
  };
  on.cuGraphConditionalHandleCreate = [](CUgraphConditionalHandle* handle, auto...) {
    return set_output(handle, ++get_state().last_handle);
  };
  on.cuGraphKernelNodeSetAttribute = [](auto...) { return CUDA_SUCCESS; };
  on.cuGraphAddDependencies = [](CUgraph graph, const CUgraphNode* from, const CUgraphNode* to, auto...) {
    std::vector<GraphNode>& nodes = find_template(graph).nodes;
    const auto node = std::ranges::find(nodes, to_key(*to), &GraphNode::handle);
    if (node == nodes.end() || std::ranges::count(nodes, to_key(*from), &GraphNode::handle) == 0 ||
        std::ranges::count(node->dependencies, *from) != 0) {
      get_state().violations.emplace_back("an edge is a duplicate, or leaves its graph");
      return CUDA_ERROR_INVALID_VALUE;
    }
    node->dependencies.push_back(*from);
    return CUDA_SUCCESS;
  };
  on.cuGraphInstantiateWithFlags = [](CUgraphExec* executable, CUgraph graph, auto) {
    return instantiate_graph(executable, graph);
  };
  on.cuGraphExecDestroy = [](CUgraphExec graph) { return remove_object(to_key(graph), "graph"); };
  on.cuGraphExecKernelNodeSetParams = [](CUgraphExec graph, CUgraphNode handle, const CUDA_KERNEL_NODE_PARAMS* kernel) {
    CUresult result = CUDA_ERROR_INVALID_VALUE;
    for_each_node(find_object(to_key(graph), "graph").graph, [&](GraphNode& node) {
      if (node.handle != to_key(handle)) return;
      std::get<Launched>(node.content) = describe_node(*kernel);
      result = CUDA_SUCCESS;
    });
    return result;
  };
  on.cuGraphLaunch = launch_graph;
}

}  // namespace fake_driver
