#pragma once

#include "bench/measure.hpp"

namespace bench {

/// An executable graph of the driver calls that `enqueue` makes in `stream`.
class DriverGraph {
 public:
  DriverGraph(CUstream stream, const std::function<void()>& enqueue) : stream_(stream) {
    CUgraph graph = nullptr;
    check(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    enqueue();
    check(cuStreamEndCapture(stream, &graph));
    check(cuGraphInstantiateWithFlags(&executable_, graph, 0));
    check(cuGraphDestroy(graph));
  }
  DriverGraph(const DriverGraph&) = delete;
  DriverGraph& operator=(const DriverGraph&) = delete;
  ~DriverGraph() { cuGraphExecDestroy(executable_); }

  void launch() const { check(cuGraphLaunch(executable_, stream_)); }

 private:
  CUstream stream_;
  CUgraphExec executable_ = nullptr;
};

}  // namespace bench
