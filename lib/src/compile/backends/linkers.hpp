#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <cumod/image.hpp>

#include "compile/request.hpp"
#include "compile/toolkit.hpp"
#include "support/bytes.hpp"

namespace cumod::detail {

struct LinkInput {
  enum class Kind { cubin, ptx, lto_ir, lto_fatbin, archive };
  Kind kind;
  std::string name;
  Bytes bytes;  ///< PTX ends in a NUL.
};

/// Returns a link input with a copy of `content`, which is code of `kind`.
LinkInput make_link_input(CodeKind kind, std::string name, std::string content);

inline constexpr const char* device_runtime_name = "libcudadevrt.a";

struct LinkJob {
  std::vector<LinkInput> inputs;
  Target target;
  CompileOptions options;
};

/// `link` returns a cubin, or throws with the linker's log as the whole message: `compile_failed` if an input does not
/// compile, `unsupported` if the linker rejects the target or cannot read a kind of input, and `link_failed` otherwise.
struct Linker {
  std::string version;  ///< The name and the version, for messages and cache keys.
  int cuda_version;     ///< In the format of `CUDA_VERSION`.
  std::function<Bytes(const LinkJob& job)> link;
  Toolkit toolkit{};  ///< The preferred source of the device runtime.
};

/// Returns the first nvJitLink that `is_acceptable` returns true for.
std::optional<Linker> find_nvjitlink_if(const std::function<bool(const Linker&)>& is_acceptable);

/// Returns the preferred nvJitLink, if the driver of `request` can load any result that `link_codes` returns without a
/// driver.
std::optional<Linker> find_nvjitlink(const CompileRequest& request);

/// Returns the driver's linker, which needs a current context.
Linker get_driver_linker();

}  // namespace cumod::detail
