#include "support/parallel_copy.hpp"

#include <sched.h>

#include <cstring>

namespace cumod::detail {
namespace {

constexpr std::size_t part_bytes = 64 << 10;
constexpr std::size_t min_parallel_bytes = 4 << 20;
constexpr std::size_t min_bytes_per_thread = 1 << 20;
/// More threads only compete for memory bandwidth.
constexpr std::size_t max_thread_count = 12;
/// Covers the gap between two chunks of a transfer, which is shorter than a wake-up from a futex.
constexpr int max_yield_count = 2000;

unsigned choose_thread_count(std::size_t total_bytes) {
  if (total_bytes < min_parallel_bytes) return 1;
  std::array<cpu_set_t, 8> affinity{};
  ::sched_getaffinity(0, sizeof affinity, affinity.data());
  const auto cpu_count = static_cast<std::size_t>(std::max(1, CPU_COUNT_S(sizeof affinity, affinity.data())));
  return static_cast<unsigned>(std::min({total_bytes / min_bytes_per_thread, cpu_count, max_thread_count}));
}

}  // namespace

ParallelCopier::ParallelCopier(std::size_t total_bytes)
    : thread_count_(choose_thread_count(total_bytes)), first_worker_(start_worker(1)) {}

ParallelCopier::~ParallelCopier() {
  if (!first_worker_.joinable()) return;
  unclaimed_parts_ = -1;
  unclaimed_parts_.notify_all();
}

void ParallelCopier::copy(std::byte* destination, ByteSpan source) {
  if (source.empty()) return;
  if (!first_worker_.joinable()) return void(std::memcpy(destination, source.data(), source.size()));
  destination_ = destination;
  source_ = source;
  const auto part_count = static_cast<int>(round_up(source.size(), part_bytes) / part_bytes);
  unfinished_parts_ = part_count;
  unclaimed_parts_ = part_count;
  unclaimed_parts_.notify_all();
  while (unfinished_parts_ != 0) {
    if (!try_copy_part()) std::this_thread::yield();
  }
}

std::jthread ParallelCopier::start_worker(unsigned index) noexcept {
  if (index >= thread_count_) return {};
  try {
    return std::jthread([this, index] { run_worker(index); });
  } catch (const std::exception&) {
    return {};  // The other threads copy its share.
  }
}

/// Workers start each other as a binary tree, so the caller pays for one thread creation.
void ParallelCopier::run_worker(unsigned index) {
  const std::array children{start_worker(2 * index), start_worker(2 * index + 1)};
  for (int yield_count = 0; unclaimed_parts_ >= 0;) {
    if (try_copy_part()) {
      yield_count = 0;
    } else if (++yield_count < max_yield_count) {
      std::this_thread::yield();
    } else {
      unclaimed_parts_.wait(0);
    }
  }
}

/// A claimed part keeps `copy` from returning, so `source_` and `destination_` are stable after the claim.
bool ParallelCopier::try_copy_part() {
  int unclaimed_count = unclaimed_parts_;
  do {
    if (unclaimed_count <= 0) return false;
  } while (!unclaimed_parts_.compare_exchange_weak(unclaimed_count, unclaimed_count - 1));
  const std::size_t offset =
      round_up(source_.size(), part_bytes) - static_cast<std::size_t>(unclaimed_count) * part_bytes;
  std::memcpy(destination_ + offset, source_.data() + offset, std::min(part_bytes, source_.size() - offset));
  --unfinished_parts_;
  return true;
}

}  // namespace cumod::detail
