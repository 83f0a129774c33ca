#pragma once

#include <spdlog/fmt/fmt.h>

#include "bench/measure.hpp"

namespace bench {

/// Launches the `step` kernels of modules/tests/sequence.cu in several ways, and follows their result on the host.
class Chain {
 public:
  Chain(const cumod::Context& gpu, std::vector<cumod::Kernel> kernels)
      : kernels_(std::move(kernels)),
        state_(gpu.upload(std::array{0U})),
        address_(state_.address()),
        stream_(gpu.stream()),
        batch_(gpu) {
    for (const cumod::Kernel& kernel : kernels_) functions_.push_back(kernel.native());
  }

  /// Four kernels from each of four modules.
  explicit Chain(const cumod::Context& gpu) : Chain(gpu, load_sixteen_kernels(gpu)) {}

  void launch_with_driver(std::size_t kernel, unsigned grid = 1) {
    unsigned value = advance_value(kernel, grid);
    std::array<void*, 2> arguments{&address_, &value};
    check(cuLaunchKernel(functions_[kernel], grid, 1, 1, 32, 1, 1, 0, stream_.native(), arguments.data(), nullptr));
  }
  void launch_with_cumod(std::size_t kernel) {
    kernels_[kernel]({.grid = 1, .block = 32, .stream = stream_}, state_, advance_value(kernel, 1));
  }
  void record_in_batch(std::size_t kernel, unsigned grid = 1) {
    batch_.launch(kernels_[kernel], {.grid = grid, .block = 32}, state_, advance_value(kernel, grid));
  }
  cumod::Batch& get_batch() { return batch_; }
  void submit() { batch_.submit(stream_); }

  /// A graph node for one launch of `kernel`, valid until the next call. `counted` says that it will run.
  CUDA_KERNEL_NODE_PARAMS describe_node(std::size_t kernel, bool counted) {
    if (counted) advance_value(kernel, 1);
    node_arguments_ = {&address_, &value_};
    return {functions_[kernel], 1, 1, 1, 32, 1, 1, 0, node_arguments_.data(), nullptr, nullptr, nullptr};
  }

  void set_stream(const cumod::Stream& stream) { stream_ = stream; }
  const cumod::Stream& get_stream_handle() const { return stream_; }
  CUstream get_stream() const { return stream_.native(); }
  void verify() const { require(state_.download(stream_)[0] == expected_, "the checksum of the launches"); }

 private:
  static std::vector<cumod::Kernel> load_sixteen_kernels(const cumod::Context& gpu) {
    std::vector<cumod::Kernel> kernels;
    for (const cumod::LoadResult& loaded : gpu.load_all(std::vector(4, test::get_module_path("sequence.fatbin")))) {
      for (int variant = 0; variant < 4; ++variant)
        kernels.push_back(loaded.module.kernel(fmt::format("step<{}>", variant)));
    }
    return kernels;
  }

  unsigned advance_value(std::size_t kernel, unsigned grid) {
    expected_ = hash_combine(expected_, ++value_ + static_cast<unsigned>(kernel % 4) + grid);
    return value_;
  }

  std::vector<cumod::Kernel> kernels_;
  std::vector<CUfunction> functions_;
  cumod::Buffer<unsigned> state_;
  CUdeviceptr address_;
  cumod::Stream stream_;
  cumod::Batch batch_;
  std::array<void*, 2> node_arguments_{};
  unsigned value_ = 0;
  unsigned expected_ = 0;
};

/// Times single launches of the chain's first kernel against the driver.
void compare_single_launches(Chain& chain, const std::string& work, Target target);

}  // namespace bench
