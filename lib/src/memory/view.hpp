#pragma once

#include "context/context_state.hpp"

namespace cumod::detail {

/// Throws `invalid_argument` unless every byte of the range is allocated or registered with CUDA, and `wrong_context`
/// unless kernels of `context` can access it. `context` must be current.
void validate_view(ContextState& context, CUdeviceptr address, std::size_t size_bytes);

}  // namespace cumod::detail
