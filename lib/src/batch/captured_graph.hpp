#pragma once

#include <functional>

#include "context/stream_scope.hpp"

namespace cumod::detail {

using NativeGraph = UniqueHandle<CUgraph, &Driver::cuGraphDestroy>;
using NativeGraphExec = UniqueHandle<CUgraphExec, &Driver::cuGraphExecDestroy>;

/// The state of a `Graph`: a `CUgraph` from stream capture, and its own executable for launches outside another graph.
class CapturedGraph : public std::enable_shared_from_this<CapturedGraph> {
 public:
  CapturedGraph(std::shared_ptr<ContextState> context, const std::function<void(CUstream)>& function);
  CapturedGraph(const CapturedGraph&) = delete;
  CapturedGraph& operator=(const CapturedGraph&) = delete;

  ContextState& get_context() const { return *context_; }
  CUgraph get_native() const { return graph_->get(); }
  /// Returns the `CUgraph` for the application, whose clones and executables then own what the graph uses.
  CUgraph expose() const;
  std::uint64_t get_unique_id() const { return unique_id_; }

  /// `stream` must not be capturing.
  void launch(const StreamScope& stream) const;

 private:
  std::shared_ptr<ContextState> context_;
  /// Outlives the capture, because a library handle such as cuBLAS's keeps referring to it.
  std::unique_ptr<StreamState> stream_;
  std::shared_ptr<RetainedObjects> retained_ = std::make_shared<RetainedObjects>();
  std::optional<NativeGraph> graph_;
  std::optional<NativeGraphExec> executable_;
  std::uint64_t unique_id_;
  Lazy<CUgraph> exposed_graph_;
};

}  // namespace cumod::detail
