find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(cumod_tool cache.cpp check.cpp inputs.cpp inspect.cpp inspect_json.cpp inspect_table.cpp main.cpp)
file(RELATIVE_PATH to_library "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(cumod_tool PROPERTIES OUTPUT_NAME cumod RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin"
                                            INSTALL_RPATH "$ORIGIN/${to_library}" UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(cumod_tool PRIVATE ${cumod_warnings})
if(CUMOD_SANITIZE)
  target_compile_options(cumod_tool PRIVATE -O0)  # Optimizing CLI11 with instrumentation takes over a minute.
endif()
target_include_directories(cumod_tool PRIVATE .)
target_link_libraries(cumod_tool PRIVATE cumod::cumod CLI11::CLI11 fmt::fmt Threads::Threads nlohmann_json::nlohmann_json)
if(CUMOD_INSTALL)
  install(TARGETS cumod_tool)
endif()
