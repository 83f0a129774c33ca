cumod_add_layer(
  call_graph.cpp
  container.cpp
  cubin.cpp
  description.cpp
  dwarf.cpp
  dwarf_types.cpp
  elf.cpp
  fatbin.cpp
  file_magic.cpp
  host_binary.cpp
  ptx.cpp
  ptx_sections.cpp
  ptx_shared_memory.cpp
  target.cpp
  text_encoding.cpp
  toolkit_constants.cpp
  triton_json.cpp
  triton_kernel.cpp
  triton_signature.cpp
  type_section.cpp
  type_table.cpp
)

# nlohmann/json is slow to compile, so its only user is a translation unit of its own.
find_package(nlohmann_json REQUIRED)
target_link_libraries(cumod_format_layer PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(triton_json.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
