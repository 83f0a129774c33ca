#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <variant>
#include <vector>

#include "fake_driver/fake_driver.hpp"

namespace fake_driver {

struct GraphNode;

struct GraphContent {
  std::vector<GraphNode> nodes;
  std::vector<std::shared_ptr<void>> user_objects;
};

/// A copy, a captured call, or with no action an empty node.
struct ActionNode {
  std::vector<std::uintptr_t> accessed;
  std::function<void()> action;
};

struct ChildGraphNode {
  GraphContent graph;
};

struct ConditionalNode {
  CUgraphConditionalHandle handle;
  bool is_loop;
  std::shared_ptr<CUgraph> body_template;
  GraphContent body;  ///< Set by instantiation.
};

struct GraphNode {
  std::variant<Launched, ActionNode, ChildGraphNode, ConditionalNode> content;
  std::uintptr_t handle = 0;
  std::vector<CUgraphNode> dependencies{};
};

struct Object;

/// Adds a node to the graph that `stream` is captured into.
void capture_action(Object& stream, ActionNode action);

/// Ends the capture in all streams, and returns its graph.
CUgraph end_current_capture();

}  // namespace fake_driver
