#pragma once

#include <cstddef>
#include <cstdint>

#include <cumod/export.hpp>

namespace cumod {

/// The result of `Context::get_statistics`. The counts start at 0 when the context is created.
struct ContextStatistics {
  std::uint64_t graph_build_count = 0;        ///< CUDA graphs that batches instantiated.
  std::uint64_t graph_replay_count = 0;       ///< Launches of those graphs.
  std::uint64_t graph_failure_count = 0;      ///< Graphs that the driver rejected. Their work ran as stream calls.
  std::uint64_t direct_submission_count = 0;  ///< Calls of `Batch::submit` that launched no graph.
  /// The device memory that buffers and surfaces hold, cached memory included. Partitions share it with the primary
  /// context.
  std::size_t pool_bytes = 0;
};

/// The result of `get_compile_statistics`. The counts cover the whole process.
struct CompileStatistics {
  std::uint64_t cache_hit_count = 0;  ///< Entries that were read from the private or the portable disk cache.
  std::uint64_t nvrtc_count = 0;      ///< Compilations of CUDA source to PTX.
  std::uint64_t ptxas_count = 0;      ///< Compilations of PTX by `ptxas`.
  std::uint64_t link_count = 0;       ///< Links by nvJitLink or the driver.
  /// Compilations of CUDA source that used a precompiled header.
  std::uint64_t precompiled_header_hit_count = 0;
};

/// Returns the current counts. Does not block and does not throw.
[[nodiscard]] CUMOD_EXPORT CompileStatistics get_compile_statistics();

}  // namespace cumod
