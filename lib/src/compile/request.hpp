#pragma once

#include <optional>
#include <string>

#include <cumod/compile.hpp>

#include "format/target.hpp"

namespace cumod::detail {

/// The GPU, the driver and the options to compile for.
struct CompileRequest {
  Target target;
  std::string device_name;            ///< Identifies the GPU in messages.
  std::optional<int> driver_version;  ///< Set if a driver will load the result; it can then compile and link too.
  CompileOptions options;

  /// Returns whether the driver can load the output of a toolkit with `major_version`.
  bool accepts_toolkit(int major_version) const { return !driver_version || major_version <= *driver_version / 1000; }

  /// Returns the target to pass to a compiler for code that was written for `code_target`, whose suffix is preserved.
  Target get_compiler_target(Target code_target) const {
    return code_target.variant == Target::Variant::plain ? target : Target{target.sm, code_target.variant};
  }
};

/// Returns a request to compile for `target` without a GPU or a driver.
inline CompileRequest make_offline_request(Target target, const CompileOptions& options = {}) {
  return {target, format_target(target), std::nullopt, options};
}

}  // namespace cumod::detail
