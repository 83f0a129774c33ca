#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <cumod/image.hpp>

#include "format/container.hpp"

namespace cumod::detail {

inline constexpr std::string_view fatbin_magic = "\x50\xED\x55\xBA";

enum class Compression {
  none,
  lz4,
  zstd,
  opaque,  ///< LTO-IR, which only nvJitLink can decompress. The payload includes the entry header.
};

struct FatbinEntry {
  CodeKind kind = CodeKind::cubin;
  Target target;
  Compression compression = Compression::none;
  Container payload;
  std::uint64_t uncompressed_size = 0;
};

struct Fatbin {
  std::vector<FatbinEntry> entries;
  std::size_t size_bytes;
  Container type_section{};
  std::size_t typed_unit_count = 0;  ///< The number of preceding fatbins that `type_section` describes.
};

inline constexpr std::size_t type_fatbin_header_bytes = 80;

/// Returns a fatbin whose only entry is `type_section`, of a kind that NVIDIA's tools skip. They require a valid `sm`.
std::string make_type_fatbin(std::string type_section, std::size_t typed_unit_count, int sm);

/// Validates the structure of the fatbin that `file` starts with. Throws `invalid_image`.
Fatbin parse_fatbin(const Container& file);

/// Reads and decompresses the code of `entry`. An opaque entry is returned as a fatbin of that one entry.
/// Throws `invalid_image`.
Bytes decompress_entry(const FatbinEntry& entry);

}  // namespace cumod::detail
