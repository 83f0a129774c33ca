#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <iostream>
#include <thread>

#include "bench/measure.hpp"
#include "bench/table.hpp"

int main(int count, char** arguments) try {
  const std::vector<std::pair<std::string, void (*)(const cumod::Context&)>> parts{
      {"launches", bench::run_launches},
      {"globals", bench::run_globals},
      {"solver", bench::run_solver},
      {"composition", bench::run_composition},
      {"memory", bench::run_memory},
      {"transfers", bench::run_transfers},
      {"loading", bench::run_loading},
      {"compiling", bench::run_compiling},
      {"plugins", bench::run_plugins},
      {"triton", bench::run_triton},
      {"launch-sizes", bench::run_launch_sizes},
      {"global-sizes", bench::run_global_sizes},
      {"module-sizes", bench::run_module_sizes},
      {"children", bench::run_dynamic_parallelism}};
  const std::vector<std::string> chosen(arguments + 1, arguments + count);
  for (const std::string& name : chosen) {
    if (std::ranges::none_of(parts, [&](const auto& part) { return part.first == name; })) {
      throw std::runtime_error(name + " is not a part of the benchmark; docs/performance.md lists them.");
    }
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const test::TemporaryDirectory caches;
  const test::ScopedEnvironmentVariable ours("CUMOD_CACHE_DIR", caches / "cumod");
  const test::ScopedEnvironmentVariable drivers("CUDA_CACHE_PATH", caches / "driver");
  const cumod::Context gpu = cumod::Context::primary(0);
  bench::check(cuCtxSetCurrent(gpu.native()));
  fmt::print("{}, {} cores. Medians of alternating rounds, in microseconds.\n\n", gpu.device().name,
             std::thread::hardware_concurrency());
  bench::print_table_header();
  for (const auto& [name, run] : parts) {
    if (chosen.empty() || std::ranges::count(chosen, name) != 0) run(gpu);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
