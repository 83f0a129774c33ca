#pragma once

#include <optional>

#include "compile/pipeline.hpp"
#include "context/context_state.hpp"
#include "module/pooled_memfd.hpp"

namespace cumod::detail {

/// Returns a request to compile with `options` for the GPU and the driver of `context`.
CompileRequest make_compile_request(const ContextState& context, const CompileOptions& options);

/// Calls `compile_image` for the GPU of `context`. May be called on any thread, and never waits for the GPU.
CompiledImage compile_for_context(ContextState& context, const ImageState& image, const CompileOptions& options = {},
                                  CompilePolicy policy = CompilePolicy::single_unit);

/// Copies the validated cubin of a single-unit `image` into a memfd for `cuModuleLoad`, which takes that work off the
/// loading thread. Returns nothing if `image` has several units or loads from memory. The result holds a file
/// descriptor, so the caller must bound the number of staged files.
std::optional<PooledMemfd> stage_image_file(const CompiledImage& image);

/// Loads `unit.output` into `context`, which must be current. Blocks until the running kernels of `context` have
/// completed. `options` apply if the driver compiles PTX. `staged_file` is the result of `stage_image_file`, if any.
CUmodule load_native(ContextState& context, const CompiledUnit& unit, const CompileOptions& options = {},
                     const std::optional<PooledMemfd>& staged_file = std::nullopt);

}  // namespace cumod::detail
