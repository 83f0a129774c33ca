// The conjugate gradient solver of modules/demos/conjugate_gradient.cu.
#include <spdlog/fmt/fmt.h>

#include <random>

#include "bench/driver_graph.hpp"
#include "driver/driver.hpp"

namespace bench {
namespace {

class ConjugateGradient {
 public:
  ConjugateGradient(const cumod::Context& gpu, std::size_t unknown_count)
      : gpu_(gpu), grid_(static_cast<unsigned>(unknown_count / block_threads)) {
    std::vector<float> right_side(unknown_count);
    std::ranges::generate(
        right_side, [random = std::minstd_rand()]() mutable { return std::generate_canonical<float, 24>(random); });
    for (std::size_t index = 0; index < vectors_.size(); ++index) {
      vectors_[index] = gpu.upload(right_side, stream_);
      addresses_[index] = vectors_[index].address();
    }
    for (const char* name : {"initialize", "multiply", "compute_curvature", "update_solution", "update_direction",
                             "test_residual", "test_residual_in_graph"}) {
      functions_.push_back(kernels_.emplace_back(module_.kernel(name)).native());
    }
  }

  /// The variants with a read in each iteration are measured only if they have a target.
  void compare(bool has_host_targets) {
    CUstream stream = stream_.native();
    const DriverGraph iteration_graph(stream, [&] { enqueue_iteration_and_read(); });
    const DriverGraph while_graph(stream, [&] { enqueue_while_node(); });
    const auto make_variant = [&](const std::function<void()>& solve) {
      return [this, solve, stream] {
        const Time time = time_steps(1, stream, solve);
        verify();
        return time;
      };
    };
    std::vector<std::function<Time()>> variants{make_variant([&] { solve_with_batch(); }),
                                                make_variant([&] { while_graph.launch(); })};
    if (has_host_targets) {
      variants.emplace_back(make_variant([&] { solve_on_host([&] { iteration_graph.launch(); }); }));
      variants.emplace_back(make_variant([&] { solve_on_host([&] { enqueue_iteration_and_read(); }); }));
    }
    const auto times = measure_alternating(grid_ > 4096 ? 5 : 41, variants);
    const std::string work = fmt::format("Conjugate gradient, {} unknowns", grid_ * block_threads);
    report(work, "a WHILE graph", times[1].done, times[0].done, {Target::at_most, 1.05});
    if (!has_host_targets) return;
    report(work, "a graph and a pinned read", times[2].done, times[0].done, {Target::faster, 2});
    report(work, "launches and a pinned read", times[3].done, times[0].done, {Target::faster, 3});
  }

 private:
  static constexpr unsigned block_threads = 256;
  static constexpr int max_iterations = 1000;
  enum Vector { x, residual, direction, product, b };
  enum Function { initialize, multiply, curvature, update_solution, update_direction, test_residual, test_in_graph };

  template <class... Vectors>
  void launch_with_driver(Function function, CUstream stream, Vectors... vectors) {
    std::array<void*, sizeof...(Vectors)> arguments{&addresses_[vectors]...};
    check(cuLaunchKernel(functions_[function], grid_, 1, 1, block_threads, 1, 1, 0, stream, arguments.data(), nullptr));
  }

  template <class... Vectors>
  void record_launch(Function function, Vectors... vectors) {
    batch_.launch(kernels_[function], {.grid = grid_, .block = block_threads}, vectors_[vectors]...);
  }

  /// Calls `launch` for each kernel of an iteration but the convergence test.
  template <class Launch>
  static void launch_iteration(Launch launch) {
    launch(multiply, product, direction);
    launch(curvature, product, direction);
    launch(update_solution, x, residual, product, direction);
    launch(update_direction, direction, residual);
  }

  void solve_with_batch() {
    record_launch(initialize, x, residual, direction, b);
    batch_.launch(kernels_[test_residual], {});
    batch_.repeat_while(not_converged_, max_iterations, [&] {
      launch_iteration([&](auto... arguments) { record_launch(arguments...); });
      batch_.launch(kernels_[test_residual], {});
    });
    batch_.submit(stream_);
  }

  void enqueue_start() {
    launch_with_driver(initialize, stream_.native(), x, residual, direction, b);
    launch_function(functions_[test_residual], stream_.native());
  }

  void enqueue_iteration_and_read() {
    CUstream stream = stream_.native();
    launch_iteration([&](Function function, auto... vectors) { launch_with_driver(function, stream, vectors...); });
    launch_function(functions_[test_residual], stream);
    check(cuMemcpyDtoHAsync(host_not_converged_.data(), not_converged_address_, sizeof(int), stream));
  }

  void solve_on_host(const std::function<void()>& enqueue_iteration) {
    enqueue_start();
    host_not_converged_[0] = 1;
    for (int iteration = 0; iteration < max_iterations && host_not_converged_[0] != 0; ++iteration) {
      enqueue_iteration();
      check(cuStreamSynchronize(stream_.native()));
    }
  }

  /// The body's last kernel sets the condition itself, which saves the node that a batch needs for that.
  void enqueue_while_node() {
    enqueue_start();
    const cumod::detail::Driver& driver = cumod::detail::cuda();  // Its signatures are the same in all toolkits.
    CUstreamCaptureStatus status{};
    CUgraph graph = nullptr;
    const CUgraphNode* dependencies = nullptr;
    std::size_t dependency_count = 0;
    driver.cuStreamGetCaptureInfo(stream_.native(), &status, nullptr, &graph, &dependencies, nullptr,
                                  &dependency_count);
    CUgraphNodeParams parameters{};
    parameters.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
    CUDA_CONDITIONAL_NODE_PARAMS& loop = parameters.conditional;
    check(cuGraphConditionalHandleCreate(&loop.handle, graph, gpu_.native(), 1, CU_GRAPH_COND_ASSIGN_DEFAULT));
    loop.type = CU_GRAPH_COND_TYPE_WHILE;
    loop.size = 1;
    loop.ctx = gpu_.native();
    CUgraphNode node = nullptr;
    driver.cuGraphAddNode(&node, graph, dependencies, nullptr, dependency_count, &parameters);
    driver.cuStreamUpdateCaptureDependencies(stream_.native(), &node, nullptr, 1, CU_STREAM_SET_CAPTURE_DEPENDENCIES);

    CUstream body = body_stream_.native();
    check(cuStreamBeginCaptureToGraph(body, loop.phGraph_out[0], nullptr, nullptr, 0, CU_STREAM_CAPTURE_MODE_RELAXED));
    launch_iteration([&](Function function, auto... vectors) { launch_with_driver(function, body, vectors...); });
    launch_function(functions_[test_in_graph], body, loop.handle);
    CUgraph body_graph = nullptr;
    check(cuStreamEndCapture(body, &body_graph));
  }

  /// Checks one row of A x = b, and resets x.
  void verify() const {
    const std::vector<float> values = vectors_[x].read_at(99, 3, stream_);
    const float error = 2.01F * values[1] - values[0] - values[2] - vectors_[b].read_at(100, 1, stream_)[0];
    require(not_converged_.read(stream_) == 0 && std::abs(error) < 1e-2F, "the solution");
    vectors_[x].fill(0, stream_);
    stream_.synchronize();
  }

  cumod::Context gpu_;
  unsigned grid_;
  cumod::Stream stream_ = gpu_.stream();
  cumod::Stream body_stream_ = gpu_.stream();
  cumod::Batch batch_{gpu_};
  cumod::Module module_ = gpu_.load(test::get_module_path("../demos/conjugate_gradient.fatbin"));
  cumod::Global<int> not_converged_ = module_.global<int>("not_converged");
  CUdeviceptr not_converged_address_ = not_converged_.address();
  cumod::PinnedBuffer<int> host_not_converged_ = gpu_.allocate_pinned<int>(1);
  std::array<cumod::Buffer<float>, 5> vectors_;
  std::array<CUdeviceptr, 5> addresses_{};
  std::vector<cumod::Kernel> kernels_;
  std::vector<CUfunction> functions_;
};

}  // namespace

void run_solver(const cumod::Context& gpu) {
  for (std::size_t unknown_count = 256; unknown_count <= std::size_t{1} << 26U; unknown_count *= 8)
    ConjugateGradient(gpu, unknown_count).compare(unknown_count == 16384);
}

}  // namespace bench
