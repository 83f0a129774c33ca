#pragma once

#include <cuda.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/shared_library.hpp"

namespace cumod::detail {

/// The highest major version whose libraries are searched.
inline constexpr int max_toolkit_major_version = std::max(13, CUDA_VERSION / 1000);

/// One installation of the CUDA toolkit, which may be incomplete or absent.
struct Toolkit {
  /// The directories that contain "bin", "lib" and "include". There are several for pip's CUDA 12 wheels.
  std::vector<std::filesystem::path> roots;

  std::optional<std::filesystem::path> find_program(std::string_view name) const;
  std::optional<std::filesystem::path> find_library(std::string_view name) const;
  /// Returns an empty list if the headers are not installed.
  std::vector<std::filesystem::path> find_include_directories() const;
};

/// Returns the toolkits to search, in order of preference.
std::vector<Toolkit> list_toolkits();

/// Returns the path of the library `name` in `preferred`, or else in the first toolkit that has it.
std::optional<std::filesystem::path> find_library(std::string_view name, const Toolkit& preferred = {});

/// Returns the include directories of `preferred`, or else of the first toolkit that has headers.
std::vector<std::filesystem::path> find_toolkit_include_directories(const Toolkit& preferred = {});

/// Returns the `CUDART_VERSION` of the headers in `include_directories`, or nothing if they do not define it.
std::optional<int> read_header_version(const std::vector<std::filesystem::path>& include_directories);

struct ToolkitLibrary {
  SharedLibrary library;
  std::filesystem::path path;  ///< Only a file name for a library on the system's library path.
  Toolkit toolkit;
};

/// Opens each "lib<stem>.so.<major>" of the toolkits and then of the system's library path, and passes it to `visit`,
/// until `visit` returns true.
void visit_toolkit_libraries(std::string_view stem, const std::function<bool(const ToolkitLibrary&)>& visit);

/// Returns the part of an error message that lists the searched directories and the fix.
std::string describe_toolkit_search();

}  // namespace cumod::detail
