#pragma once

#include <atomic>
#include <cstdint>

namespace cumod::detail {

/// The source of `CompileStatistics`.
struct CompileCounters {
  std::atomic<std::uint64_t> cache_hit_count = 0;
  std::atomic<std::uint64_t> nvrtc_count = 0;
  std::atomic<std::uint64_t> ptxas_count = 0;
  std::atomic<std::uint64_t> link_count = 0;
  std::atomic<std::uint64_t> precompiled_header_hit_count = 0;
};

CompileCounters& get_compile_counters();

}  // namespace cumod::detail
