#pragma once

#include "format/triton_kernel.hpp"
#include "support/bytes.hpp"

namespace cumod::detail {

/// One compiled kernel of a JSON file.
struct TritonVariant {
  TritonKernel kernel;  ///< Has `arguments` only if `is_exported`.
  Bytes cubin;          ///< Empty unless `kernel.is_exported`.
};

/// Returns whether the text that starts with `bytes` is a kernel's metadata from Triton's cache, or an export file.
bool is_triton_json(ByteSpan bytes);

/// Parses a kernel's metadata, which has one variant, or an export file, which has at least one. Throws
/// `invalid_image`, also for a Triton version or a feature whose launch convention is unknown.
std::vector<TritonVariant> parse_triton_json(ByteSpan bytes);

}  // namespace cumod::detail
