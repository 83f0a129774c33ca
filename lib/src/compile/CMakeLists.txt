cumod_add_layer(
  backends/driver_jit.cpp
  backends/nvjitlink.cpp
  backends/nvrtc.cpp
  backends/nvrtc_library.cpp
  backends/precompiled_headers.cpp
  backends/ptxas.cpp
  cache.cpp
  cache_lock.cpp
  compile_error.cpp
  counters.cpp
  digest.cpp
  embedded.cpp
  header_cache.cpp
  headers.cpp
  launch_wrappers.cpp
  link.cpp
  link_symbols.cpp
  options.cpp
  pipeline.cpp
  portable_cache.cpp
  prelinked_parents.cpp
  result_cache.cpp
  settings.cpp
  source_options.cpp
  standard_headers.cpp
  system_headers.cpp
  toolkit.cpp
  type_embedding.cpp
)
target_link_libraries(cumod_compile_layer PRIVATE cumod_launch_wrappers cumod_transfer)

cmake_path(GET CUDAToolkit_BIN_DIR PARENT_PATH toolkit_root)
target_compile_definitions(cumod_compile_layer PRIVATE CUMOD_BUILD_TOOLKIT="${toolkit_root}")
