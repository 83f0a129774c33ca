#pragma once

#include "context/stream_scope.hpp"
#include "memory/resource.hpp"

namespace cumod::detail {

// Each function creates one kind of buffer in `context`.

/// The buffer is valid in the order of `stream`, or without one in every stream. Throws `out_of_memory`.
ResourcePointer create_device_buffer(const std::shared_ptr<ContextState>& context, std::size_t size_bytes,
                                     std::optional<StreamRef> stream);

/// Throws `out_of_memory`.
ResourcePointer create_pinned_buffer(const std::shared_ptr<ContextState>& context, std::size_t size_bytes);

/// `owner` may be null. Throws like `validate_view`.
ResourcePointer create_view(const std::shared_ptr<ContextState>& context, CUdeviceptr address, std::size_t size_bytes,
                            std::shared_ptr<const void> owner);

}  // namespace cumod::detail
