// The layouts that the host shares with the launch wrappers in launch_wrappers.cu.
#pragma once

#include <cstdint>

namespace cumod::detail {

/// The failed device-side launches of one module, in pinned host memory. Release 0.1's wrappers, which saved cubins
/// still contain, write the first two members only.
struct DeviceLaunchErrors {
  unsigned error_count;    ///< Launches that failed for a reason that a retry cannot remove.
  int last_error;          ///< The `cudaError_t` of one of them.
  unsigned dropped_count;  ///< Launches that were dropped because no pending launch slot became free.
  unsigned report_count;   ///< Incremented by the host when it reports dropped launches. This re-enables retries.
};

/// The global that points to the module's `DeviceLaunchErrors`.
inline constexpr const char* device_launch_errors_symbol = "__cumod_refusals";

/// The device runtime's limit on the parameters of a child kernel.
inline constexpr unsigned max_child_parameter_bytes = 4096;

/// A bucket of the hash table from a child kernel's device address to its properties. `address` 0 is empty.
struct alignas(16) ChildKernelBucket {
  std::uint64_t address;
  unsigned parameter_bytes;
  bool launches_children;
};

/// The first bucket of the linear probe sequence for `address`, before masking.
constexpr unsigned hash_kernel_address(std::uint64_t address) {
  return static_cast<unsigned>(address * 0x9E3779B97F4A7C15U >> 32U);
}

/// A failed launch consumes its parameter buffer, so parents write their arguments to a staging buffer, from which
/// every attempt copies them. A staging slot holds one header and one buffer for each lane of a warp.
inline constexpr unsigned staging_lane_count = 32;
inline constexpr unsigned staging_header_bytes = 64;
inline constexpr unsigned max_staging_slot_count = 1024;

/// Set by the host after loading. While it is zero, the wrappers forward every call without retries.
struct alignas(16) LaunchWrapperConfig {
  std::uint64_t staging_address;  ///< The buckets follow the staging slots.
  unsigned staging_bytes;
  std::uint16_t entry_bytes;  ///< The size of one header and buffer, a multiple of `staging_header_bytes`.
  std::uint8_t slot_bits;     ///< log2 of the slot count.
  std::uint8_t bucket_bits;   ///< log2 of the bucket count.
};

inline constexpr const char* launch_wrapper_config_symbol = "__cumod_config";

}  // namespace cumod::detail
