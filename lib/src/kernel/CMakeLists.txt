cumod_add_layer(
  dynamic_parallelism.cpp
  launch_validation.cpp
  loaded_kernel.cpp
  parent_launch.cpp
  pending_launches.cpp
  validated_launch.cpp
)
