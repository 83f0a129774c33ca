#pragma once

#include "bench/chain.hpp"

namespace bench {

/// A chain's 16 kernels as one graph, patched with driver calls: the least work that a batch can give the driver.
class PatchedGraph {
 public:
  explicit PatchedGraph(Chain& chain) : chain_(chain) {
    check(cuGraphCreate(&graph_, 0));
    for (std::size_t index = 0; index < nodes_.size(); ++index) {
      const CUDA_KERNEL_NODE_PARAMS node = chain.describe_node(index, false);
      const CUgraphNode* previous = index == 0 ? nullptr : &nodes_[index - 1];
      check(cuGraphAddKernelNode(&nodes_[index], graph_, previous, previous == nullptr ? 0 : 1, &node));
    }
    check(cuGraphInstantiateWithFlags(&executable_, graph_, 0));
  }
  PatchedGraph(const PatchedGraph&) = delete;
  PatchedGraph& operator=(const PatchedGraph&) = delete;

  ~PatchedGraph() {
    cuGraphExecDestroy(executable_);
    cuGraphDestroy(graph_);
  }

  Time measure_time(int steps) {
    return time_steps(steps, chain_.get_stream(), [&] {
      for (std::size_t index = 0; index < nodes_.size(); ++index) {
        const CUDA_KERNEL_NODE_PARAMS node = chain_.describe_node(index, true);
        check(cuGraphExecKernelNodeSetParams(executable_, nodes_[index], &node));
      }
      check(cuGraphLaunch(executable_, chain_.get_stream()));
    });
  }

 private:
  Chain& chain_;
  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
  std::array<CUgraphNode, 16> nodes_{};
};

}  // namespace bench
