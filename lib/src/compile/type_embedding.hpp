#pragma once

#include <span>

#include "image/code.hpp"

// Writes type sections.
namespace cumod::detail {

/// Returns `code` if its bytes already hold its full types, or if it has none. Otherwise returns a copy with a type
/// section, so that the types are saved with the bytes.
CodePointer embed_types(const CodePointer& code);

/// Returns `file`, whose code objects are `codes`, with a type section for the full types of `references`. Throws
/// `invalid_argument` if the sizes of a symbol differ, and `not_found` if no symbol has a match.
Bytes append_types(ByteSpan file, std::span<const CodePointer> codes, std::span<const CodePointer> references);

}  // namespace cumod::detail
