#pragma once

#include <string_view>

#include "support/bytes.hpp"

namespace cumod::detail {

enum class FileFormat { unknown, cubin, fatbin, host_elf, archive, ptx, lto_ir, source, triton };

/// The length of the prefix that identifies every binary format.
inline constexpr std::size_t identifying_prefix_bytes = 64;

/// Returns the format of the file that starts with `bytes`. Text must be UTF-8 without a byte-order mark.
FileFormat identify_format(ByteSpan bytes);

/// Returns whether a file of `format` may contain any number of code objects.
constexpr bool is_container_format(FileFormat format) {
  return format == FileFormat::fatbin || format == FileFormat::host_elf || format == FileFormat::archive;
}

/// Returns what a file of unknown format is, and the fix. The text continues "<name> is ".
std::string_view describe_unsupported_format(ByteSpan bytes);

}  // namespace cumod::detail
