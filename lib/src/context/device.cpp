#include "context/device.hpp"

#include "driver/driver.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace cumod::detail {

Device::Device(int device_ordinal) {
  ordinal = device_ordinal;
  if (const int count = call_for_result(cuda().cuDeviceGetCount); ordinal < 0 || ordinal >= count) {
    throw_error(ErrorCode::no_device, "There is no GPU {}: the driver sees {}, numbered from 0.", ordinal,
                pluralize(static_cast<std::size_t>(count), "GPU"));
  }
  handle = call_for_result(cuda().cuDeviceGet, ordinal);
  const auto get_attribute = [&](CUdevice_attribute attribute) {
    return call_for_result(cuda().cuDeviceGetAttribute, attribute, handle);
  };
  std::array<char, 256> text{};
  cuda().cuDeviceGetName(text.data(), static_cast<int>(text.size()) - 1, handle);
  name = text.data();
  target.sm = get_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
              get_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  description = fmt::format("{} ({})", name, target.name());
  multiprocessors = get_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  memory_bytes = call_for_result(cuda().cuDeviceTotalMem, handle);
  max_shared_bytes = static_cast<std::size_t>(get_attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
  max_block_threads = get_attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  max_block = {get_attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X), get_attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y),
               get_attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)};
  max_grid = {get_attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X), get_attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y),
              get_attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)};
  has_clusters = get_attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0;
  has_cooperative_launch = get_attribute(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH) != 0;
  has_memory_pools = get_attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0;
}

}  // namespace cumod::detail
