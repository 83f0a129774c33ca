// Kernel launches.
#include <cstring>

#include "fake_driver/kernels.hpp"

namespace fake_driver {
namespace {

Launched describe_launch(const CUlaunchConfig& config, CUfunction handle, void** values) {
  const Object& function = find_object(to_key(handle), "function");
  Launched launch{function.symbol,
                  std::bit_cast<CUmodule>(function.owner),
                  {config.gridDimX, config.gridDimY, config.gridDimZ},
                  {config.blockDimX, config.blockDimY, config.blockDimZ},
                  config.sharedMemBytes,
                  config.hStream,
                  {}};
  std::vector<std::size_t> sizes = get_internal_parameter_sizes(function.symbol);
  for (const cumod::ParameterInfo& parameter : get_kernel_info(handle).parameters) sizes.push_back(parameter.size);
  for (const std::size_t size : sizes)
    launch.arguments.emplace_back(static_cast<const char*>(values[launch.arguments.size()]), size);
  for (const CUlaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    launch.is_dependent |= attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    launch.is_cooperative |= attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      launch.cluster = {attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z};
  }
  return launch;
}

CUresult enqueue_launch(Launched launch, CUstream stream) {
  if (find_object(to_key(launch.module), "module").owner != resolve_stream(stream).owner)
    return CUDA_ERROR_INVALID_HANDLE;
  launch.stream = stream;
  get_state().launches.push_back(launch);
  enqueue(stream, list_accessed(launch), [launch] { emulate_kernel(launch); });
  if (launch.symbol.starts_with("__cumod")) mark_read(stream);
  return CUDA_SUCCESS;
}

CUresult launch_kernel(const CUlaunchConfig& config, CUfunction function, void** values) {
  if (config.sharedMemBytes > get_function_attribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES))
    return CUDA_ERROR_INVALID_VALUE;
  return enqueue_launch(describe_launch(config, function, values), config.hStream);
}

}  // namespace

CUmodule get_module(CUfunction function) {
  return std::bit_cast<CUmodule>(find_object(to_key(function), "function").owner);
}

Launched describe_node(const CUDA_KERNEL_NODE_PARAMS& node) {
  return describe_launch({node.gridDimX, node.gridDimY, node.gridDimZ, node.blockDimX, node.blockDimY, node.blockDimZ,
                          node.sharedMemBytes, nullptr, nullptr, 0},
                         node.func, node.kernelParams);
}

std::vector<std::uintptr_t> list_accessed(const Launched& launch) {
  std::vector<std::uintptr_t> accessed{to_key(launch.module)};
  for (const std::string& argument : launch.arguments) {
    if (argument.size() == sizeof(std::uintptr_t) || argument.size() == sizeof(CUtensorMap))
      std::memcpy(&accessed.emplace_back(), argument.data(), sizeof(std::uintptr_t));
  }
  return accessed;
}

void add_launch_handlers(Handlers& on) {
  on.cuLaunchKernel = [](CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                         unsigned bz, unsigned shared, CUstream stream, void** values, void**) {
    return launch_kernel({gx, gy, gz, bx, by, bz, shared, stream, nullptr, 0}, function, values);
  };
  on.cuLaunchKernelEx = [](const CUlaunchConfig* config, CUfunction function, void** values, void**) {
    return launch_kernel(*config, function, values);
  };
}

}  // namespace fake_driver
