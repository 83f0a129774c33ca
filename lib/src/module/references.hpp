#pragma once

#include "memory/resource.hpp"

namespace cumod::detail {

/// Binds `reference` of `module` to `resource`, a texture or a surface as `reference.kind` requires, and retains
/// `resource`. Throws `wrong_context`, or `unsupported` if the driver lacks the reference API.
void bind_reference(const NativeModule& module, const ReferenceInfo& reference, ResourcePointer resource);

/// To be called before `module` drops a bound resource. If the application can launch the module's kernels without
/// cumod, any stream may be using that resource.
void propagate_exposure(const NativeModule& module, const Resource& resource);

/// Throws `unsupported` if a kernel of `code` that device code can launch uses a reference.
void check_child_references(const CodeState& code);

}  // namespace cumod::detail
