#include "kernel/validated_launch.hpp"

namespace cumod::detail {

LaunchConfig::LaunchConfig(const ValidatedLaunch& launch, CUstream stream)
    : CUlaunchConfig{launch.grid[0],  launch.grid[1],      launch.grid[2], launch.block[0], launch.block[1],
                     launch.block[2], launch.shared_bytes, stream,         nullptr,         0} {
  attrs = attributes.data();
  const auto add_attribute = [&](CUlaunchAttributeID id) -> CUlaunchAttributeValue& {
    attributes[numAttrs].id = id;
    return attributes[numAttrs++].value;
  };
  const auto& [cluster, is_cooperative, is_dependent] = launch.attributes;
  if (cluster[0] != 0)
    add_attribute(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {cluster[0], cluster[1], cluster[2]};
  if (is_cooperative != 0) add_attribute(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
  if (is_dependent != 0)
    add_attribute(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION).programmaticStreamSerializationAllowed = 1;
}

}  // namespace cumod::detail
