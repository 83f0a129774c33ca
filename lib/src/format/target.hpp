#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <cumod/image.hpp>

namespace cumod::detail {

/// Returns "sm_90a", for example, or "any" if `target.sm` is 0.
std::string format_target(Target target);

/// Parses "sm_90a", "compute_90" or "90". Returns nothing for any other `text`.
std::optional<Target> parse_target(std::string_view text);

/// Returns why code of `kind` for `code_target` cannot run on a GPU of architecture `sm`, or nothing if it can.
std::optional<std::string> get_incompatibility_reason(CodeKind kind, Target code_target, int sm);

}  // namespace cumod::detail
