#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>

namespace cumod::detail {

/// A detached thread that runs tasks in order until the process exits. Thread-safe.
class DedicatedThread {
 public:
  DedicatedThread() {
    std::thread([queue = queue_] { run_tasks(*queue); }).detach();
  }

  /// Queues `function`, and returns the future of its result or exception.
  template <class Function>
  auto submit(Function function) const {
    const auto task = std::make_shared<std::packaged_task<std::invoke_result_t<Function>()>>(std::move(function));
    auto result = task->get_future();
    const std::scoped_lock lock(queue_->mutex);
    queue_->tasks.emplace_back([task] { (*task)(); });
    queue_->has_task.notify_one();
    return result;
  }

 private:
  struct Queue {
    std::mutex mutex;
    std::condition_variable has_task;
    std::deque<std::function<void()>> tasks;
  };

  [[noreturn]] static void run_tasks(Queue& queue) {
    std::unique_lock lock(queue.mutex);
    while (true) {
      queue.has_task.wait(lock, [&] { return !queue.tasks.empty(); });
      const std::function<void()> task = std::move(queue.tasks.front());
      queue.tasks.pop_front();
      lock.unlock();
      task();
      lock.lock();
    }
  }

  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
};

}  // namespace cumod::detail
