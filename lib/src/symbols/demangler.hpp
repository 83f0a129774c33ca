#pragma once

#include <optional>
#include <string>

namespace cumod::detail {

/// Returns the output of `__cxa_demangle`, or nothing if `symbol` is not mangled or the output would exceed
/// `limits::demangled_bytes`.
std::optional<std::string> demangle_with_limit(const std::string& symbol);

}  // namespace cumod::detail
