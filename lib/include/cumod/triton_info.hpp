#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <cumod/dim3.hpp>

namespace cumod {

/// One argument that the caller passes to a Triton kernel.
struct TritonArgumentInfo {
  std::string name;                ///< Empty in the cache of Triton 3.3 and 3.4.
  std::string type;                ///< Such as "*fp16" or "i32". For an argument that Triton removed, "1" or "None".
  std::uint32_t divisibility = 1;  ///< The code assumes that the integer or the address is a multiple of this.
};

/// The launch metadata of one compiled variant of a Triton function. Its strings come from the file unchanged.
struct TritonInfo {
  std::string version;                        ///< The version of Triton, such as "3.6.0".
  std::vector<TritonArgumentInfo> arguments;  ///< In the order of the call.
  /// The values of `num_warps`, `num_ctas`, `num_stages` and, in an export file, the `constexpr` arguments.
  std::map<std::string, std::string> constants;
  std::size_t shared_bytes = 0;   ///< The dynamic shared memory of each block.
  std::size_t scratch_bytes = 0;  ///< The global scratch memory of each block.
  Dim3 cluster;                   ///< The blocks of one program.
  bool cooperative = false;       ///< Whether each launch is cooperative.
  bool dependent = false;         ///< Whether each launch is a programmatic dependent launch.
};

}  // namespace cumod
