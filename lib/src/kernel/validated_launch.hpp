#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace cumod::detail {

using Dimensions = std::array<unsigned, 3>;

inline std::uint64_t compute_volume(const Dimensions& dimensions) {
  return std::uint64_t{dimensions[0]} * dimensions[1] * dimensions[2];
}

/// A `Launch` that has passed validation, in the driver's types. It has no padding, so it compares as bytes.
struct ValidatedLaunch {
  struct Attributes {
    Dimensions cluster{};  ///< Zero if the launch has no clusters, or the kernel fixes their size.
    std::uint16_t is_cooperative = 0;
    std::uint16_t is_dependent = 0;

    bool is_default() const { return cluster[0] == 0 && is_cooperative == 0 && is_dependent == 0; }
  };

  Dimensions grid{1, 1, 1};
  Dimensions block{1, 1, 1};
  unsigned shared_bytes = 0;
  Attributes attributes;
  unsigned child_count = 0;  ///< For a parent, `Launch::children` raised to at least 1. Zero if that is not set.

  /// The product can exceed 64 bits.
  double get_thread_count() const {
    return static_cast<double>(compute_volume(grid)) * static_cast<double>(compute_volume(block));
  }

  bool operator==(const ValidatedLaunch& other) const { return std::memcmp(this, &other, sizeof other) == 0; }
};
static_assert(std::has_unique_object_representations_v<ValidatedLaunch>);

/// The `CUlaunchConfig` of a validated launch, with storage for its attributes.
struct LaunchConfig : CUlaunchConfig {
  LaunchConfig(const ValidatedLaunch& launch, CUstream stream);
  LaunchConfig(const LaunchConfig&) = delete;
  LaunchConfig& operator=(const LaunchConfig&) = delete;

  std::array<CUlaunchAttribute, 3> attributes{};
};

}  // namespace cumod::detail
