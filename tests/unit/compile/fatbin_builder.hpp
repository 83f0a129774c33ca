#pragma once

#include "unit/fixture.hpp"

namespace test {

/// A cubin or PTX, and the architecture in its entry header.
struct FatbinEntry {
  cumod::CodeKind kind;
  std::uint32_t sm;
  std::string content;
};

/// Returns an uncompressed fatbin of `entries`.
inline cumod::Image make_fatbin(const std::vector<FatbinEntry>& entries, std::string_view name = "built.fatbin") {
  struct EntryHeader {
    std::uint16_t kind;
    std::uint16_t version = 0x0101;
    std::uint32_t header_bytes = 64;
    std::uint64_t content_bytes;
    std::uint32_t unused[3] = {};
    std::uint32_t sm;
    std::uint64_t names_and_flags[4] = {};
  };
  std::string body;
  for (FatbinEntry entry : entries) {
    entry.content.resize((entry.content.size() / 8 + 1) * 8);
    const std::uint16_t kind = entry.kind == cumod::CodeKind::ptx ? 1 : 2;
    body += to_byte_string(EntryHeader{.kind = kind, .content_bytes = entry.content.size(), .sm = entry.sm});
    body += entry.content;
  }
  constexpr std::uint64_t magic_version_and_header_size = 0x0010'0001'BA55'ED50;
  return cumod::Image::from_text(
      to_byte_string(magic_version_and_header_size) + to_byte_string(std::uint64_t{body.size()}) + body, name);
}

}  // namespace test
