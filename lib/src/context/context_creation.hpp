#pragma once

#include "context/context_state.hpp"

namespace cumod::detail {

/// Returns the state of the primary context of GPU `device`, which all its handles share.
std::shared_ptr<ContextState> get_primary_context(int device);

std::shared_ptr<ContextState> create_context(int device);

/// Splits the SMs of `primary` into `count` equal shares. Throws `does_not_fit`.
std::vector<std::shared_ptr<ContextState>> create_green_contexts(const std::shared_ptr<ContextState>& primary,
                                                                 int count);

}  // namespace cumod::detail
