# Compiles the examples in the README and docs/, without running them.
file(GLOB pages CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/README.md" "${PROJECT_SOURCE_DIR}/docs/*.md")
set(extract_script "${CMAKE_CURRENT_SOURCE_DIR}/extract.awk")
add_custom_command(OUTPUT examples.cpp DEPENDS ${pages} "${extract_script}" VERBATIM
                   COMMAND awk -v language=cpp -v output=examples.cpp -f "${extract_script}" ${pages})
add_custom_command(OUTPUT examples.cu DEPENDS ${pages} "${extract_script}" VERBATIM
                   COMMAND awk -v language=cuda -v output=examples.cu -f "${extract_script}" ${pages})

add_library(host_examples OBJECT examples.cpp)
target_compile_options(host_examples PRIVATE -w -O0 -include "${CMAKE_CURRENT_SOURCE_DIR}/example_prelude.hpp")
target_link_libraries(host_examples PRIVATE cumod::cumod)
cumod_add_module(device_examples SOURCES "${CMAKE_CURRENT_BINARY_DIR}/examples.cu" FORMAT ptx)
