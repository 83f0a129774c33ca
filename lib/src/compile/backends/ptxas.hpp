#pragma once

#include <span>
#include <string>
#include <variant>

#include "compile/request.hpp"
#include "image/code.hpp"

namespace cumod::detail {

/// The reason why `ptxas` cannot compile PTX that the driver's compiler may accept.
struct PtxasUnavailable {
  std::string reason;
};

/// Compiles `ptx` to a cubin through the disk caches, with the first `ptxas` that supports it. `ptx` has no imports,
/// unless `extra_flags` has "-c". Throws `compile_failed`, `unsupported` if compilation is forbidden, and `io` if the
/// portable cache cannot be written.
std::variant<Bytes, PtxasUnavailable> compile_with_ptxas(const CodeState& ptx, const CompileRequest& request,
                                                         std::span<const std::string> extra_flags);

/// Returns whether `ptxas` is installed, and the driver of `request` can load any result that `compile_with_ptxas`
/// returns without a driver.
bool has_compatible_ptxas(const CompileRequest& request);

}  // namespace cumod::detail
