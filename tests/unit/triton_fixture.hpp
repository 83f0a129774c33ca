#pragma once

#include <cstring>

#include "support/triton_fixtures.hpp"
#include "unit/fixture.hpp"

using ParameterBytes = std::vector<std::string>;

/// Returns the bytes of each of `values`, as the fake driver records the parameters of a launch.
template <class... Values>
ParameterBytes to_parameter_bytes(const Values&... values) {
  return {to_byte_string(values)...};
}

/// Returns the first 8 bytes of a recorded parameter.
inline CUdeviceptr to_device_address(const std::string& parameter) {
  CUdeviceptr address = 0;
  std::memcpy(&address, parameter.data(), sizeof address);
  return address;
}

/// The fake driver's sm_90 GPU, with buffers for the kernels of tests/triton/kernels.py.
struct TritonFixture {
  cumod::Kernel load_kernel(std::string_view file, std::string_view name, std::string_view version = "3.6") const {
    return gpu.load(test::get_triton_path(file, version)).kernel(name);
  }

  /// Copies the cache entry `name` to `subdirectory`, replaces `from` by `to` in its metadata, and returns that path.
  test::Path copy_cache_entry(const test::Path& name, std::string_view from = "", std::string_view to = "",
                              const test::Path& subdirectory = ".") const {
    std::filesystem::create_directories(directory / subdirectory);
    const std::string source_stem = test::get_triton_path(name.native());
    const std::string stem = subdirectory / name.filename();
    for (const char* extension : {".cubin", ".source"})
      directory.write(stem + extension, test::read_file(source_stem + extension));
    return directory.write(stem + ".json", test::read_edited_file(source_stem + ".json", from, to));
  }

  static fake_driver::Launched get_last_launch() { return fake_driver::get_launches().back(); }

  fake_driver::Session session;
  cumod::Context gpu = cumod::Context::primary(0);
  cumod::Buffer<float> source = gpu.allocate<float>(4096);
  cumod::Buffer<float> result = gpu.allocate<float>(4096);
  cumod::Buffer<std::uint16_t> bits = gpu.allocate<std::uint16_t>(4096);
  test::TemporaryDirectory directory;
};
