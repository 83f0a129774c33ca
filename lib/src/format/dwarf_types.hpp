#pragma once

#include "format/dwarf.hpp"
#include "format/type_table.hpp"

namespace cumod::detail {

/// These return the types of the kernels and globals with the `symbols`, as far as DWARF describes them. They throw
/// `invalid_image`.
TypeTable read_cubin_dwarf_types(ByteSpan cubin, std::span<const std::string> symbols);
TypeTable read_ptx_dwarf_types(ByteSpan ptx, std::span<const std::string> symbols);

}  // namespace cumod::detail
