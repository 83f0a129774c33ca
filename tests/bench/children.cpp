// Parents with cumod's launch wrappers, against the same code prelinked and launched with the driver API.
#include <spdlog/fmt/fmt.h>

#include <array>

#include "bench/measure.hpp"

namespace bench {
namespace {

constexpr Target overhead_target{Target::at_most, 1.15};
constexpr std::size_t default_limit = 2048;

/// modules/tests/device_launches.cu, loaded both ways.
class ParentBenchmark {
 public:
  explicit ParentBenchmark(const cumod::Context& gpu)
      : gpu_(gpu), module_(gpu.load(test::get_module_path("device_launches.fatbin"))), stream_(gpu.stream()) {
    check(cuModuleLoad(&prelinked_, test::get_module_path("device_launches_linked.fatbin").c_str()));
    check(cuModuleGetGlobal(&prelinked_run_count_, nullptr, prelinked_, "run_count"));
  }
  ParentBenchmark(const ParentBenchmark&) = delete;
  ParentBenchmark& operator=(const ParentBenchmark&) = delete;
  ~ParentBenchmark() { cuModuleUnload(prelinked_); }

  struct Case {
    std::string description;
    const char* kernel;
    unsigned block_count;
    unsigned block_threads;
    unsigned run_count;          ///< The kernels that one launch has to run.
    std::size_t baseline_limit;  ///< The limit that the baseline sets by hand. cumod starts from the default.
    int round_count;
    Target target;
  };

  /// Prints one row. `get_run_count(is_baseline)` returns and resets the number of kernels that have run.
  template <class... Arguments>
  void compare(const Case& work, const std::function<unsigned(bool)>& get_run_count, Arguments... arguments) const {
    const cumod::Kernel kernel = module_.kernel(work.kernel);
    CUfunction function = nullptr;
    check(cuModuleGetFunction(&function, prelinked_, kernel.info().symbol.c_str()));
    std::array<void*, sizeof...(Arguments)> pointers{&arguments...};
    const auto launch_baseline = [&] {
      check(cuLaunchKernel(function, work.block_count, 1, 1, work.block_threads, 1, 1, 0, stream_.native(),
                           pointers.data(), nullptr));
    };
    const auto launch_cumod = [&] {
      kernel({.grid = work.block_count, .block = work.block_threads, .stream = stream_}, arguments...);
    };
    gpu_.set_limit(cumod::Limit::pending_launches, default_limit);
    launch_cumod();
    get_run_count(false);
    const std::size_t cumod_limit = gpu_.limit(cumod::Limit::pending_launches);

    const auto measure = [&](bool is_baseline, const auto& launch) {
      const std::size_t limit = is_baseline ? work.baseline_limit : cumod_limit;
      if (gpu_.limit(cumod::Limit::pending_launches) != limit) {
        gpu_.set_limit(cumod::Limit::pending_launches, limit);
        launch();  // The first launch after a change initializes the device runtime's pools.
        get_run_count(is_baseline);
      }
      const Time time = time_steps(1, stream_.native(), launch);
      require(get_run_count(is_baseline) == work.run_count, "not every child ran exactly once");
      return time;
    };
    const auto times = measure_alternating(
        work.round_count,
        {[&] { return measure(true, launch_baseline); }, [&] { return measure(false, launch_cumod); }}, 1);
    report(work.description, fmt::format("prelinked, limit {}", work.baseline_limit), times[0].done, times[1].done,
           work.target);
  }

  /// For kernels that count themselves in `run_count`.
  template <class... Arguments>
  void compare_counted(const Case& work, Arguments... arguments) const {
    const cumod::Global<unsigned> run_count = module_.global<unsigned>("run_count");
    const auto get_run_count = [&](bool is_baseline) {
      const CUdeviceptr address = is_baseline ? prelinked_run_count_ : run_count.address();
      unsigned count = 0;
      check(cuMemcpyDtoH(&count, address, sizeof count));
      check(cuMemsetD32(address, 0, 1));
      gpu_.synchronize();
      return count;
    };
    compare(work, get_run_count, arguments...);
  }

  /// For `launch_in_loop`, whose children each mark one element.
  void compare_loop(unsigned block_count, unsigned block_threads, unsigned child_count, std::size_t baseline_limit,
                    int round_count, Target target) const {
    const unsigned total = block_count * block_threads * child_count;
    const auto marks = gpu_.upload(std::vector<unsigned>(total));
    const auto get_run_count = [&](bool /*is_baseline*/) {
      unsigned expected = 0;
      const auto count = std::ranges::count_if(marks.download(), [&](unsigned mark) { return mark == ++expected; });
      check(cuMemsetD32(marks.address(), 0, total));
      gpu_.synchronize();
      return static_cast<unsigned>(count);
    };
    compare({fmt::format("Parent: {} threads x {} children", block_count * block_threads, child_count),
             "launch_in_loop", block_count, block_threads, total, baseline_limit, round_count, target},
            get_run_count, marks.address(), child_count, false);
  }

 private:
  cumod::Context gpu_;
  cumod::Module module_;
  cumod::Stream stream_;
  CUmodule prelinked_ = nullptr;
  CUdeviceptr prelinked_run_count_ = 0;
};

}  // namespace

void run_dynamic_parallelism(const cumod::Context& gpu) {
  const ParentBenchmark benchmark(gpu);
  benchmark.compare_loop(1, 1, 1, default_limit, 101, overhead_target);
  benchmark.compare_loop(1, 1, 1000, default_limit, 11, overhead_target);
  benchmark.compare_loop(1, 32, 32, default_limit, 31, overhead_target);
  benchmark.compare_loop(4, 256, 1, default_limit, 31, overhead_target);
  benchmark.compare_loop(64, 256, 1, 32'768, 11, overhead_target);
  benchmark.compare_counted({"Parent: 32 threads x 32 children, 4 kB of arguments", "launch_large_arguments", 1, 32,
                             1024, default_limit, 11, overhead_target},
                            32U);
  benchmark.compare_counted(
      {"Parent: binary tree of 32,767 kernels", "recurse", 1, 1, 32'767, 131'072, 7, overhead_target}, 14);
  // Past the limit, cumod retries at the default limit, and the baseline needs a slot for every child.
  benchmark.compare_loop(1, 64, 1000, 131'072, 3, {});
  gpu.set_limit(cumod::Limit::pending_launches, default_limit);
}

}  // namespace bench
