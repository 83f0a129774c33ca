#include "kernel/launch_validation.hpp"

#include <algorithm>

namespace cumod::detail {
namespace {

constexpr unsigned max_portable_cluster_blocks = 8;
constexpr int max_cluster_blocks = 16;
constexpr std::size_t max_child_count = std::size_t{1} << 30U;

std::string to_string(const Dim3& size) { return fmt::format("{} x {} x {}", size.x, size.y, size.z); }

[[noreturn, gnu::cold]] void throw_invalid_dimensions(const KernelLimits& limits, const char* member, const Dim3& size,
                                                      const std::array<int, 3>& max_size) {
  throw_kernel_error(limits, ErrorCode::does_not_fit, "Launch::{} is {}, but must be from 1 x 1 x 1 to {} on {}.",
                     member, to_string(size), to_string({max_size[0], max_size[1], max_size[2]}),
                     limits.device.description);
}

inline void validate_dimensions(const KernelLimits& limits, const char* member, const Dim3& size,
                                const std::array<int, 3>& max_size, Dimensions& validated) {
  const auto is_in_range = [](std::int64_t value, int max_value) { return value >= 1 && value <= max_value; };
  if (!is_in_range(size.x, max_size[0]) || !is_in_range(size.y, max_size[1]) || !is_in_range(size.z, max_size[2]))
    throw_invalid_dimensions(limits, member, size, max_size);
  validated[0] = static_cast<unsigned>(size.x);
  validated[1] = static_cast<unsigned>(size.y);
  validated[2] = static_cast<unsigned>(size.z);
}

[[noreturn, gnu::cold]] void throw_required_size_mismatch(const KernelLimits& limits, const char* member,
                                                          const Dim3& size, const Dim3& required_size) {
  throw_kernel_error(limits, ErrorCode::does_not_fit,
                     "Launch::{0} is {1}, but the kernel requires {2}. Omit Launch::{0} to use the required size.",
                     member, to_string(size), to_string(required_size));
}

[[noreturn, gnu::cold]] void throw_too_many_threads(const KernelLimits& limits, std::int64_t thread_count) {
  std::string cause = fmt::format("{} registers per thread). Use a smaller block, or compile with max_registers",
                                  limits.info.registers);
  if (static_cast<std::uint32_t>(limits.max_block_threads) == limits.info.max_threads) {
    cause = "__launch_bounds__). Use a smaller block";
  } else if (limits.max_block_threads == limits.device.max_block_threads) {
    cause = fmt::format("the limit of {}). Use a smaller block", limits.device.description);
  }
  throw_kernel_error(limits, ErrorCode::does_not_fit,
                     "Launch::block has {} threads, which exceeds the kernel's maximum of {} ({}.", thread_count,
                     limits.max_block_threads, cause);
}

[[noreturn, gnu::cold]] void throw_too_much_shared_memory(const KernelLimits& limits, std::size_t shared_bytes) {
  const Device& device = limits.device;
  throw_kernel_error(limits, ErrorCode::does_not_fit,
                     "{} bytes of dynamic shared memory plus the kernel's {} static bytes exceed the {} bytes per "
                     "block of {}. Set shared_bytes to at most {}.",
                     shared_bytes, device.max_shared_bytes - limits.max_dynamic_shared_bytes, device.max_shared_bytes,
                     device.description, limits.max_dynamic_shared_bytes);
}

inline void validate_block(const KernelLimits& limits, const Dim3& requested, ValidatedLaunch& validated) {
  const Dim3& required = limits.info.required_block;
  const Dim3& block = requested.given() ? requested : required;
  if (!block.given()) return;
  if (required.given() && block != required) throw_required_size_mismatch(limits, "block", block, required);
  validate_dimensions(limits, "block", block, limits.device.max_block, validated.block);
  const std::int64_t thread_count = block.x * block.y * block.z;
  if (thread_count > limits.max_block_threads) throw_too_many_threads(limits, thread_count);
}

void validate_cluster(const KernelLimits& limits, const Dim3& requested, ValidatedLaunch& validated) {
  const KernelInfo& info = limits.info;
  const Dim3& required = info.required_cluster;
  const Dim3& cluster = requested.given() ? requested : required;
  if (!cluster.given())
    throw_kernel_error(limits, ErrorCode::does_not_fit, "the kernel requires clusters. Set Launch::cluster.");
  if (!limits.device.has_clusters) {
    throw_kernel_error(limits, ErrorCode::unsupported, "clusters require sm_90 or later, but the GPU is {}.",
                       limits.device.description);
  }
  if (required.given() && cluster != required) throw_required_size_mismatch(limits, "cluster", cluster, required);
  Dimensions size{};
  validate_dimensions(limits, "cluster", cluster, {max_cluster_blocks, max_cluster_blocks, max_cluster_blocks}, size);
  const bool has_launch_bounds = info.max_cluster_blocks != 0;
  const std::uint32_t max_block_count = has_launch_bounds ? info.max_cluster_blocks : max_cluster_blocks;
  if (compute_volume(size) > max_block_count) {
    throw_kernel_error(limits, ErrorCode::does_not_fit,
                       "Launch::cluster has {} blocks, which exceeds the maximum of {} ({}).", compute_volume(size),
                       max_block_count, has_launch_bounds ? "__launch_bounds__" : "the hardware limit");
  }
  const Dimensions& grid = validated.grid;
  for (std::size_t axis = 0; axis < size.size() && !info.grid_counts_clusters; ++axis) {
    if (grid[axis] % size[axis] == 0) continue;
    throw_kernel_error(limits, ErrorCode::does_not_fit, "Launch::grid ({}) is not a multiple of the cluster size ({}).",
                       to_string({grid[0], grid[1], grid[2]}), to_string(cluster));
  }
  if (!required.given()) validated.attributes.cluster = size;
}

void check_cooperative_support(const KernelLimits& limits) {
  if (!limits.device.has_cooperative_launch) {
    throw_kernel_error(limits, ErrorCode::unsupported, "{} does not support Launch::cooperative.",
                       limits.device.description);
  }
  if (limits.info.launches_children) {
    throw_kernel_error(limits, ErrorCode::does_not_fit,
                       "Launch::cooperative is not supported for a kernel that uses dynamic parallelism.");
  }
}

}  // namespace

void throw_formatted_kernel_error(const KernelLimits& limits, ErrorCode code, fmt::string_view format,
                                  fmt::format_args arguments) {
  throw_error(code, "{}: {}", limits.label, fmt::vformat(format, arguments));
}

void check_shared_bytes(const KernelLimits& limits, std::size_t shared_bytes) {
  if (shared_bytes > limits.max_dynamic_shared_bytes) throw_too_much_shared_memory(limits, shared_bytes);
}

void validate_launch(const KernelLimits& limits, const Launch& launch, ValidatedLaunch& validated) {
  const KernelInfo& info = limits.info;
  if (launch.grid.given()) validate_dimensions(limits, "grid", launch.grid, limits.device.max_grid, validated.grid);
  validate_block(limits, launch.block, validated);
  check_shared_bytes(limits, launch.shared_bytes);
  validated.shared_bytes = static_cast<unsigned>(launch.shared_bytes);
  if (launch.cluster.given() || info.needs_cluster || info.required_cluster.given())
    validate_cluster(limits, launch.cluster, validated);
  if (launch.cooperative) check_cooperative_support(limits);
  validated.attributes.is_cooperative = launch.cooperative ? 1 : 0;
  // `Launch::dependent` only permits overlap, so a GPU without programmatic dependent launch serializes the kernels.
  validated.attributes.is_dependent = launch.dependent && limits.device.has_clusters ? 1 : 0;
  if (info.launches_children && launch.children)
    validated.child_count = static_cast<unsigned>(std::clamp<std::size_t>(*launch.children, 1, max_child_count));
}

void check_cooperative_grid(const KernelLimits& limits, const ValidatedLaunch& launch, int blocks_per_multiprocessor) {
  const auto max_block_count =
      static_cast<std::uint64_t>(std::int64_t{blocks_per_multiprocessor} * limits.multiprocessor_count);
  if (compute_volume(launch.grid) <= max_block_count) return;
  throw_kernel_error(limits, ErrorCode::does_not_fit,
                     "Launch::cooperative requires all {} blocks to be resident at once, but only {} fit: {} on each "
                     "of {} SMs.",
                     compute_volume(launch.grid), max_block_count, blocks_per_multiprocessor,
                     limits.multiprocessor_count);
}

bool has_non_portable_cluster(const KernelLimits& limits, const ValidatedLaunch& launch) {
  const Dim3& required = limits.info.required_cluster;
  if (required.given()) return required.x * required.y * required.z > max_portable_cluster_blocks;
  return compute_volume(launch.attributes.cluster) > max_portable_cluster_blocks;
}

}  // namespace cumod::detail
