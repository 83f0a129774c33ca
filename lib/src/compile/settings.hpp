#pragma once

#include <string_view>

#include <cumod/compile.hpp>

namespace cumod::detail {

/// Implements `set_compiler_settings`.
void store_compiler_settings(CompilerSettings settings);

/// Returns the stored settings, with each default member replaced by the value of its environment variable.
CompilerSettings get_compiler_settings();

/// Throws `unsupported` if `CompilerSettings::forbid_compilation` is set. Call it before the code called `name` is
/// compiled or linked for `target`.
void check_compilation_allowed(std::string_view name, Target target);

}  // namespace cumod::detail
