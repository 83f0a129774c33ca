#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "compile/backends/nvrtc_library.hpp"

namespace cumod::detail {

/// All header files that a compilation may read.
struct HeaderSnapshot {
  std::vector<std::filesystem::path> files;
  std::size_t size_bytes;  ///< The total size of the files on the include path.
  std::string digest;      ///< A hash of those files and of the headers in memory.
};

/// Returns the result of `nvrtc.compile(job)`, using a precompiled header for the leading #include directives where
/// that is faster. The second compilation with the same directives, `headers` and options creates it, and retains it
/// if `are_headers_unchanged` then returns true. NVRTC accepts it only in the same process.
NvrtcResult compile_with_precompiled_header(const Nvrtc& nvrtc, const NvrtcJob& job, const HeaderSnapshot& headers,
                                            const std::function<bool()>& are_headers_unchanged);

}  // namespace cumod::detail
