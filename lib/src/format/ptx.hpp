#pragma once

#include "format/description.hpp"
#include "support/bytes.hpp"

namespace cumod::detail {

/// Returns `bytes` without trailing NUL characters.
ByteSpan trim_trailing_nuls(ByteSpan bytes);

/// Returns `ptx` with "?" for each non-ASCII byte in a comment or a string literal, which compilers would reject.
Bytes sanitize_ptx_comments(const Bytes& ptx);

/// Returns whether the first token outside comments is `.version`.
bool has_ptx_header(ByteSpan bytes);

/// Describes the declarations of trimmed PTX. Instructions are left to the compiler. Throws `invalid_image`.
Description parse_ptx(ByteSpan bytes);

}  // namespace cumod::detail
