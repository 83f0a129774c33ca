#pragma once

#include <array>

#include <cumod/context.hpp>

namespace cumod::detail {

/// The immutable properties of a GPU.
struct Device : DeviceInfo {
  Device() = default;
  /// Queries the driver. Throws `no_device`.
  explicit Device(int device_ordinal);

  CUdevice handle = 0;
  std::string description;  ///< "NVIDIA H200 (sm_90)".
  int max_block_threads = 0;
  std::array<int, 3> max_block{};
  std::array<int, 3> max_grid{};
  bool has_clusters = false;
  bool has_cooperative_launch = false;
  bool has_memory_pools = false;
};

}  // namespace cumod::detail
