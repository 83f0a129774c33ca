#pragma once

#include <string_view>

namespace cumod::detail {

/// Returns whether the variable `symbol` belongs to libcu++, cooperative groups, CUB or Thrust. Compilers emit the
/// `constexpr` variables of these headers as `__device__` variables, even unused ones.
bool is_toolkit_constant(std::string_view symbol);

}  // namespace cumod::detail
