#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <system_error>
#include <thread>
#include <vector>

namespace cumod::tool {

/// Calls `function(index)` for each index below `count` on all cores, and returns the ready results in index order.
/// Each future holds the value or the exception of its call.
template <class Function>
auto map_in_parallel(std::size_t count, const Function& function) {
  using Result = std::invoke_result_t<const Function&, std::size_t>;
  std::vector<std::packaged_task<Result(std::size_t)>> tasks;
  std::vector<std::future<Result>> results;
  for (std::size_t index = 0; index < count; ++index)
    results.push_back(tasks.emplace_back(std::cref(function)).get_future());

  std::atomic<std::size_t> next_index = 0;
  const auto run_tasks = [&] {
    for (std::size_t index = next_index++; index < count; index = next_index++) tasks[index](index);
  };
  const std::size_t thread_count = std::min<std::size_t>(count, std::thread::hardware_concurrency());
  std::vector<std::jthread> workers;
  try {
    while (workers.size() + 1 < thread_count) workers.emplace_back(run_tasks);
  } catch (const std::system_error&) {  // The threads that did start run all tasks.
  }
  run_tasks();
  workers.clear();
  return results;
}

}  // namespace cumod::tool
