#pragma once

#include "context/context_state.hpp"

namespace cumod::detail {

/// Returns the transfer kernels of `context`. The first call loads them, and so waits for running kernels.
const TransferKernels& load_transfer_kernels(ContextState& context);

}  // namespace cumod::detail
