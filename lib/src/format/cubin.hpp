#pragma once

#include "format/description.hpp"
#include "format/elf.hpp"

namespace cumod::detail {

/// Returns whether `symbol` is a kernel that the cubin defines.
bool is_kernel(const ElfSymbol& symbol);

/// Validates and describes the cubin in `bytes`, which must use ELF ABI 7 or 8. Throws `invalid_image`.
Description parse_cubin(ByteSpan bytes);

}  // namespace cumod::detail
