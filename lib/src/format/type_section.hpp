#pragma once

#include <optional>
#include <string>

#include "format/type_table.hpp"
#include "support/bytes.hpp"

// The type section is ASCII text at the end of a cubin, a fatbin or PTX. docs/types.md specifies it.
namespace cumod::detail {

inline constexpr std::size_t type_section_version = 1;

/// Returns the type section at the end of the cubin or PTX `file`, with the whitespace after it, or no bytes.
ByteSpan find_type_section(ByteSpan file);

/// Returns nothing if `section` has a later version. Throws `invalid_image`.
std::optional<TypeTable> parse_type_section(ByteSpan section);

/// Returns `file`, without any type section that it has, followed by one for the kernels and globals of `table`. Their
/// types may belong to other tables.
Bytes append_type_section(ByteSpan file, const TypeTable& table);

}  // namespace cumod::detail
