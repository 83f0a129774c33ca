#pragma once

#include <cuda.h>

#include <cstdint>
#include <string>
#include <vector>

#include <cumod/compile.hpp>

namespace cumod::detail {

inline constexpr int max_register_count = 255;

/// One member of `CompileOptions` in the form that each backend takes.
struct BackendOption {
  std::string flag;         ///< For `ptxas` and nvJitLink.
  CUjit_option jit_option;  ///< For the driver.
  std::uintptr_t jit_value;
};

/// Returns an entry for each member of `options` that differs from its default. The flags and cache keys of the
/// stages after NVRTC derive from this function.
std::vector<BackendOption> get_backend_options(const CompileOptions& options);

/// Returns a string that identifies `target` and `options` in a cache key.
std::string make_options_key(Target target, const CompileOptions& options);

/// Returns `defaults` with each member replaced that is set in `overrides`.
CompileOptions merge_options(const CompileOptions& defaults, const CompileOptions& overrides);

/// Throws `invalid_argument` if a member of `options` is out of range.
void validate_options(const CompileOptions& options);

}  // namespace cumod::detail
