#include "batch/captured_graph.hpp"

#include "memory/native_module.hpp"
#include "support/error.hpp"

namespace cumod::detail {

CapturedGraph::CapturedGraph(std::shared_ptr<ContextState> context, const std::function<void(CUstream)>& function)
    : context_(std::move(context)), unique_id_(generate_unique_id()) {
  const RelaxedCaptureContextScope scope(*context_);
  stream_ = context_->call_with_memory_retry(
      [&] { return std::make_unique<StreamState>(context_, StreamOptions{.non_blocking = true}); });
  CUstream stream = stream_->stream.get();
  const auto end_capture = [&] {
    CUgraph graph = nullptr;
    const CUresult result = cuda().cuStreamEndCapture.call_unchecked(stream, &graph);
    if (graph != nullptr) graph_.emplace(*context_, graph);
    return result;
  };
  // The relaxed mode lets a library allocate its workspace in its first call.
  cuda().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  try {
    const RetainRedirection redirection(stream, *retained_);
    function(stream);
  } catch (...) {
    end_capture();
    throw;
  }
  const CUresult result = end_capture();
  if (classify_result(result) == ErrorCode::capture) {
    throw Error(
        ErrorCode::capture,
        fmt::format("Context::capture: the function invalidated the stream capture: {}. It must not synchronize "
                    "or query the stream or the context, and must join every stream that it forks.",
                    describe_result(result)),
        result);
  }
  cuda().cuStreamEndCapture.check(result);
  executable_.emplace(*context_, context_->call_with_memory_retry([&] {
    return call_for_result(cuda().cuGraphInstantiateWithFlags, graph_->get(), 0ULL);
  }));
}

CUgraph CapturedGraph::expose() const {
  return exposed_graph_.get([&] {
    context_->check_alive();
    retain_in_graph(graph_->get(), retained_);
    return graph_->get();
  });
}

void CapturedGraph::launch(const StreamScope& stream) const {
  cuda().cuGraphLaunch(executable_->get(), stream.get_native());
  stream.require_barrier();
}

}  // namespace cumod::detail
