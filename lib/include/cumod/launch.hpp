#pragma once

#include <cstddef>
#include <optional>

#include <cumod/dim3.hpp>
#include <cumod/stream.hpp>

namespace cumod {

/// The execution configuration of a kernel: `{.grid = 128, .block = 256}`.
struct Launch {
  Dim3 grid{};                   ///< In blocks. If omitted, 1.
  Dim3 block{};                  ///< In threads. If omitted, the size that the kernel requires, or else 1.
  std::size_t shared_bytes = 0;  ///< Dynamic shared memory, up to the device's limit.
  Stream stream{};               ///< If omitted, the legacy default stream.
  Dim3 cluster{};                ///< In blocks. If omitted, the size that the kernel requires, or else no clusters.
  bool cooperative = false;      ///< All blocks are resident at once, so that the grid can synchronize.
  bool dependent = false;        ///< Programmatic dependent launch; see `cudaGridDependencySynchronize`.
  /// For a parent, the most child launches that can be pending at once, over all generations. If omitted, cumod derives
  /// a reservation from the thread count and the call graph. Other kernels ignore it.
  std::optional<std::size_t> children{};
};

}  // namespace cumod
