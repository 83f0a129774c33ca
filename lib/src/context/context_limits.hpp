#pragma once

#include "context/context_state.hpp"

namespace cumod::detail {

std::size_t get_limit(ContextState& context, Limit which);
void set_limit(ContextState& context, Limit which, std::size_t value);

/// Sets `Limit::pending_launches` to `slot_count` unless it is already higher. Returns the limit as read back from the
/// driver, which clamps large values without an error.
std::size_t raise_pending_launch_limit(ContextState& context, std::size_t slot_count);

}  // namespace cumod::detail
