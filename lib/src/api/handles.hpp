#pragma once

// Conversions between the public handles and the state that the lower layers use.
#include "api/access.hpp"
#include "context/stream_scope.hpp"
#include "memory/resource.hpp"

namespace cumod::detail {

/// Returns the shared state of `handle`. Throws `invalid_argument` if `handle` is empty.
template <class Handle>
const auto& get_shared_state(const Handle& handle) {
  Access::get_state(handle);
  return Access::get_pointer(handle);
}

inline StreamRef to_stream_ref(const Stream& stream) { return {stream.native(), Access::get_pointer(stream).get()}; }

template <class Handle>
Handle wrap_resource(ResourcePointer resource) {
  return Access::wrap<Handle>(std::make_shared<ResourceSlot>(ResourceSlot{{std::move(resource)}}));
}

}  // namespace cumod::detail
