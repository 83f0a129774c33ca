#pragma once

#include "batch/commands.hpp"

namespace cumod::detail {

/// Throws `invalid_argument` if one of `branches`, the body of a `ForkCommand`, writes bytes that another accesses. It
/// cannot see what kernels access. The caller must hold the reload lock if a handle is reloadable.
void check_branch_conflicts(std::span<const Command> branches);

}  // namespace cumod::detail
