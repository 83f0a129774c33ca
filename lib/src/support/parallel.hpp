#pragma once

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace cumod::detail {

inline unsigned get_core_count() {
  static const unsigned count = std::max(1U, std::thread::hardware_concurrency());  // The call reads a file.
  return count;
}

/// Worker threads that compute the results of `produce` for one consumer. Starting or waking a thread delays the
/// consumer, so it starts workers only while no result is available, and wakes one only when the queue is half empty.
template <class Produce>
class ProducerPool {
 public:
  using Result = std::invoke_result_t<Produce&, std::size_t>;

  ProducerPool(std::size_t task_count, Produce& produce)
      : task_count_(task_count),
        max_worker_count_(std::min<std::size_t>(get_core_count(), task_count)),
        produce_(produce) {}
  ProducerPool(const ProducerPool&) = delete;
  ProducerPool& operator=(const ProducerPool&) = delete;

  ~ProducerPool() {
    std::unique_lock lock(mutex_);
    next_index_ = task_count_;
    lock.unlock();
    has_capacity_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  /// Blocks until a result is available, and returns it with its index.
  std::pair<std::size_t, std::future<Result>> take_result() {
    std::unique_lock lock(mutex_);
    const auto is_available = [&] { return !results_.empty(); };
    while (!is_available() && next_index_ != task_count_ && workers_.size() < max_worker_count_) {
      lock.unlock();
      add_worker();
      lock.lock();
      // Two workers suffice for many short tasks, and the delay is negligible for many long ones.
      if (workers_.size() == 2 && task_count_ > 2 * max_worker_count_)
        has_result_.wait_for(lock, scale_up_delay, is_available);
    }
    has_result_.wait(lock, is_available);
    auto result = std::move(results_.front());
    results_.pop_front();
    const bool is_half_empty = results_.size() == max_result_count / 2;
    lock.unlock();
    if (is_half_empty) has_capacity_.notify_one();
    return result;
  }

 private:
  static constexpr std::size_t max_result_count = 24;
  static constexpr std::chrono::microseconds scale_up_delay{500};

  void run_worker() {
    std::unique_lock lock(mutex_);
    const auto can_proceed = [&] { return next_index_ == task_count_ || results_.size() < max_result_count; };
    while (true) {
      if (!can_proceed()) {
        has_capacity_.wait(lock, can_proceed);
        has_capacity_.notify_one();  // Workers wake each other, so the consumer pays for one wake-up.
      }
      if (next_index_ == task_count_) return;
      const std::size_t index = next_index_++;
      lock.unlock();
      std::packaged_task<Result(std::size_t)> task(std::ref(produce_));
      task(index);
      lock.lock();
      results_.emplace_back(index, task.get_future());
      has_result_.notify_one();
    }
  }

  void add_worker() {
    try {
      workers_.emplace_back(&ProducerPool::run_worker, this);
    } catch (const std::system_error&) {
      if (workers_.empty()) throw;
      max_worker_count_ = workers_.size();
    }
  }

  const std::size_t task_count_;
  std::size_t max_worker_count_;
  Produce& produce_;
  std::mutex mutex_;
  std::condition_variable has_capacity_;
  std::condition_variable has_result_;
  std::deque<std::pair<std::size_t, std::future<Result>>> results_;
  std::size_t next_index_ = 0;
  std::vector<std::thread> workers_;
};

/// Runs `produce(index)` for each index below `count` on all cores, and `consume(index, future)` on this thread as
/// each finishes. The queue of results is bounded, so memory does not grow with `count`.
template <class Produce, class Consume>
void produce_in_parallel(std::size_t count, Produce produce, Consume consume) {
  ProducerPool<Produce> producers(count, produce);
  for (std::size_t consumed_count = 0; consumed_count < count; ++consumed_count) {
    auto [index, result] = producers.take_result();
    consume(index, std::move(result));
  }
}

/// Runs `action(index)` for each index below `count` on all cores, and rethrows the first exception.
template <class Action>
void for_each_in_parallel(std::size_t count, Action action) {
  produce_in_parallel(count, std::move(action), [](std::size_t, auto result) { result.get(); });
}

}  // namespace cumod::detail
