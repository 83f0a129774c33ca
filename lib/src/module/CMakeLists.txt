cumod_add_layer(
  loaded_module.cpp
  module_loader.cpp
  module_state.cpp
  pooled_memfd.cpp
  references.cpp
  transfer_kernels.cpp
)
