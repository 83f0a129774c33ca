#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "support/tools.hpp"

namespace bench {

/// Microseconds from the start until the host was free again, and until the GPU was done.
struct Time {
  double host = 0;
  double done = 0;
};

class Stopwatch {
 public:
  double get_microseconds() const {
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Throw if a call failed or a result is wrong.
void check(CUresult result);
void require(bool condition, const char* what);

/// "4 bytes", "64 KiB", "1 GiB".
std::string format_size(std::size_t size_bytes);

/// Launches one thread of `function` with the driver.
template <class... Values>
void launch_function(CUfunction function, CUstream stream, Values&... values) {
  std::array<void*, sizeof...(Values)> arguments{&values...};
  check(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments.data(), nullptr));
}

/// The time of one of `steps` calls of `step`, which queues work in `stream`.
template <class Step>
Time time_steps(int steps, CUstream stream, Step step) {
  const Stopwatch watch;
  for (int index = 0; index < steps; ++index) step();
  const double host = watch.get_microseconds();
  check(cuStreamSynchronize(stream));
  return {host / steps, watch.get_microseconds() / steps};
}

/// Runs the variants in turn, after `warm_up` rounds that do not count, and gives each one's median.
std::vector<Time> measure_alternating(int rounds, const std::vector<std::function<Time()>>& variants, int warm_up = 2);

/// What cumod has to reach: to be `ratio` times faster, or to take at most `ratio` times as long.
struct Target {
  enum Kind { none, faster, at_most } kind = none;
  double ratio = 0;
};

void report(const std::string& work, const std::string& baseline, double baseline_microseconds,
            double cumod_microseconds, Target target = {});

/// A row without a baseline, whose target is a time.
void report_time(const std::string& work, double microseconds, double max_microseconds);

/// The same mixing as in modules/tests/sequence.cu.
inline unsigned hash_combine(unsigned state, unsigned value) { return (state ^ value) * 2654435761U + 1; }

// The parts of the table. The context is current.
void run_launches(const cumod::Context& gpu);
void run_globals(const cumod::Context& gpu);
void run_solver(const cumod::Context& gpu);
void run_composition(const cumod::Context& gpu);
void run_dynamic_parallelism(const cumod::Context& gpu);
void run_memory(const cumod::Context& gpu);
void run_transfers(const cumod::Context& gpu);
void run_loading(const cumod::Context& gpu);
void run_compiling(const cumod::Context& gpu);
void run_plugins(const cumod::Context& gpu);
void run_triton(const cumod::Context& gpu);
void run_launch_sizes(const cumod::Context& gpu);
void run_global_sizes(const cumod::Context& gpu);
void run_module_sizes(const cumod::Context& gpu);

}  // namespace bench
