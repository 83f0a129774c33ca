#include <barrier>
#include <random>
#include <thread>

#include "bench/patched_graph.hpp"

namespace bench {
namespace {

enum class Pattern { fixed, changing_grids, never_repeating };

/// A step of `length` launches, through the driver or through a batch.
class Steps {
 public:
  Steps(Chain& chain, std::size_t length, Pattern pattern) : chain_(chain), length_(length), pattern_(pattern) {}

  Time measure_time(int steps, bool batched) {
    return time_steps(steps, chain_.get_stream(), [&] {
      ++step_;
      for (std::size_t index = 0; index < length_; ++index) {
        const std::size_t kernel = (pattern_ == Pattern::never_repeating ? random_() >> 8U : index) % 16;
        const unsigned grid = pattern_ == Pattern::changing_grids ? 1 + static_cast<unsigned>(step_ + index) % 61 : 1;
        batched ? chain_.record_in_batch(kernel, grid) : chain_.launch_with_driver(kernel, grid);
      }
      if (batched) chain_.submit();
    });
  }

 private:
  Chain& chain_;
  std::size_t length_;
  Pattern pattern_;
  std::size_t step_ = 0;
  std::minstd_rand random_;
};

/// Rounds are short enough not to fill the driver's queue, which would make the host wait for the GPU.
std::vector<Time> compare_steps(Chain& chain, std::size_t length, Pattern pattern, PatchedGraph* graph = nullptr) {
  Steps steps(chain, length, pattern);
  const int count = std::max(1, 800 / static_cast<int>(length));
  std::vector<std::function<Time()>> variants{[&] { return steps.measure_time(count, false); },
                                              [&] { return steps.measure_time(count, true); }};
  if (graph != nullptr) variants.emplace_back([&] { return graph->measure_time(count); });
  std::vector<Time> times = measure_alternating(201, variants, 4);
  chain.verify();
  return times;
}

void compare_green_contexts() {
  constexpr int steps = 200;
  const std::vector<cumod::Context> parts = cumod::Context::partition(0, 4);
  std::vector<Chain> chains(parts.begin(), parts.end());
  std::barrier together(5);
  std::optional<bool> batched;
  std::vector<std::jthread> threads;
  threads.reserve(parts.size());
  for (std::size_t index = 0; index < parts.size(); ++index) {
    threads.emplace_back([&, index] {
      check(cuCtxSetCurrent(parts[index].native()));
      Steps work(chains[index], 16, Pattern::fixed);
      for (together.arrive_and_wait(); batched; together.arrive_and_wait()) {
        work.measure_time(steps, *batched);
        together.arrive_and_wait();
      }
    });
  }
  const auto round = [&](bool way) {
    batched = way;
    const Stopwatch watch;
    together.arrive_and_wait();
    together.arrive_and_wait();
    return Time{0, watch.get_microseconds() / steps};
  };
  const auto times = measure_alternating(11, {[&] { return round(false); }, [&] { return round(true); }});
  batched.reset();
  together.arrive_and_wait();
  threads.clear();
  for (const Chain& chain : chains) chain.verify();
  report("16 kernels a step in each of 4 green contexts", "cuLaunchKernel, 4 threads", times[0].done, times[1].done,
         {Target::faster, 2});
}

}  // namespace

void compare_single_launches(Chain& chain, const std::string& work, Target target) {
  const auto times = measure_alternating(
      401, {[&] { return time_steps(200, chain.get_stream(), [&] { chain.launch_with_driver(0); }); },
            [&] { return time_steps(200, chain.get_stream(), [&] { chain.launch_with_cumod(0); }); }});
  chain.verify();
  report(work, "cuLaunchKernel", times[0].host, times[1].host, target);
}

void run_launches(const cumod::Context& gpu) {
  Chain chain(gpu);
  const cumod::Stream own_stream = chain.get_stream_handle();
  CUstream foreign_stream = nullptr;
  check(cuStreamCreate(&foreign_stream, CU_STREAM_DEFAULT));
  for (const auto& [stream, name] : {std::pair(cumod::Stream(), "the default stream"),
                                     {foreign_stream, "a foreign stream"},
                                     {own_stream, "cumod's stream"}}) {
    chain.set_stream(stream);
    compare_single_launches(chain, fmt::format("One launch in {}", name), {Target::at_most, 1.03});
  }
  check(cuStreamDestroy(foreign_stream));
  auto times = compare_steps(chain, 1, Pattern::fixed);
  report("One kernel again and again, through Batch", "cuLaunchKernel", times[0].done, times[1].done,
         {Target::faster, 1.4});
  PatchedGraph graph(chain);
  times = compare_steps(chain, 16, Pattern::fixed, &graph);
  report("16 kernels from 4 modules, until done", "cuLaunchKernel", times[0].done, times[1].done, {Target::faster, 3});
  report("The same, host time", "cuLaunchKernel", times[0].host, times[1].host, {Target::faster, 8});
  report("The same, host time", "a graph patched by hand", times[2].host, times[1].host, {Target::at_most, 1.1});
  times = compare_steps(chain, 16, Pattern::changing_grids);
  report("The same with changing grids", "cuLaunchKernel", times[0].done, times[1].done, {Target::faster, 1.7});
  times = compare_steps(chain, 16, Pattern::never_repeating);
  report("16 kernels in a sequence that never repeats", "cuLaunchKernel", times[0].done, times[1].done,
         {Target::at_most, 1.1});
  compare_green_contexts();
}

void run_launch_sizes(const cumod::Context& gpu) {
  Chain chain(gpu);
  for (const std::size_t length : {1U, 2U, 4U, 64U, 1000U}) {
    for (const Pattern pattern : {Pattern::fixed, Pattern::changing_grids}) {
      const auto times = compare_steps(chain, length, pattern);
      report(fmt::format("A batch of {}{}", length, pattern == Pattern::fixed ? "" : ", changing grids"),
             "cuLaunchKernel", times[0].done, times[1].done);
    }
  }
}

}  // namespace bench
