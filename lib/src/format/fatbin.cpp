#include "format/fatbin.hpp"

#include <lz4.h>
#include <zstd.h>

#include "format/parser_limits.hpp"
#include "format/reader.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

struct ContainerHeader {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_size;
  std::uint64_t entry_bytes;
};

struct EntryHeader {
  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_size;
  std::uint64_t payload_size;
  std::uint32_t compressed_size;
  std::uint32_t options_offset;
  std::uint16_t minor_version;
  std::uint16_t major_version;
  std::uint32_t sm;
  std::uint32_t name_offset;
  std::uint32_t name_size;
  std::uint64_t flags;
  std::uint64_t reserved;
  std::uint64_t uncompressed_size;
};
static_assert(sizeof(EntryHeader) == 64);

constexpr std::uint16_t container_version = 1;
constexpr std::uint16_t kind_ptx = 1;
constexpr std::uint16_t kind_cubin = 2;
constexpr std::uint16_t kind_lto_ir = 8;
constexpr std::uint16_t kind_type_section = 0x4000;
constexpr std::uint16_t entry_version = 0x101;
constexpr std::uint64_t flags_64_bit_linux = 0x11;
constexpr std::uint64_t flag_lz4 = 0x2000;
constexpr std::uint64_t flag_zstd = 0x8000;

constexpr std::uint64_t flag_specific = 0x100000;
constexpr std::uint64_t flag_family = 0x200000;
constexpr std::uint32_t max_sm = 9999;
constexpr std::uint64_t max_lz4_ratio = 255;

ContainerHeader make_container_header(std::size_t entry_bytes) {
  ContainerHeader header{0, container_version, sizeof header, entry_bytes};
  std::memcpy(&header.magic, fatbin_magic.data(), sizeof header.magic);
  return header;
}

/// `raw_entry` is the header and the payload.
FatbinEntry parse_entry(const EntryHeader& header, const Container& raw_entry) {
  const Container payload = raw_entry.remove_prefix(header.header_size);
  if (header.sm > max_sm) throw_invalid_image("is corrupt: an entry has the invalid SM number {}.", header.sm);
  FatbinEntry entry{CodeKind::lto_ir, {static_cast<int>(header.sm)}, Compression::none, payload, payload.size()};
  if (header.kind == kind_ptx) entry.kind = CodeKind::ptx;
  if (header.kind == kind_cubin) entry.kind = CodeKind::cubin;
  if ((header.flags & flag_family) != 0) entry.target.variant = Target::Variant::family;
  if ((header.flags & flag_specific) != 0) entry.target.variant = Target::Variant::specific;
  if (entry.kind == CodeKind::lto_ir) {
    entry.compression = Compression::opaque;
    entry.payload = raw_entry;
  } else if ((header.flags & (flag_lz4 | flag_zstd)) != 0) {
    entry.compression = (header.flags & flag_zstd) != 0 ? Compression::zstd : Compression::lz4;
    entry.payload = payload.slice(0, header.compressed_size, "a compressed entry");
    entry.uncompressed_size = header.uncompressed_size;
  }
  check_limit(std::max<std::uint64_t>(entry.uncompressed_size, payload.size()), limits::code_bytes,
              "bytes in one entry");
  return entry;
}

/// Returns whether `payload` can decompress to the size in the header. This check precedes the allocation.
bool is_size_plausible(const FatbinEntry& entry, ByteSpan payload) {
  if (entry.compression == Compression::lz4) return entry.uncompressed_size <= payload.size() * max_lz4_ratio;
  const auto frame_size = ZSTD_getFrameContentSize(payload.data(), payload.size());
  return frame_size == ZSTD_CONTENTSIZE_UNKNOWN || frame_size == entry.uncompressed_size;
}

bool decompress(const FatbinEntry& entry, ByteSpan payload, std::span<std::byte> output) {
  if (entry.compression == Compression::zstd) {
    return ZSTD_decompress(output.data(), output.size(), payload.data(), payload.size()) == output.size();
  }
  const auto size = static_cast<int>(output.size());
  return LZ4_decompress_safe(as_text(payload).data(), reinterpret_cast<char*>(output.data()),
                             static_cast<int>(payload.size()), size) == size;
}

}  // namespace

Fatbin parse_fatbin(const Container& file) {
  const auto container = file.get<ContainerHeader>(0, "the fatbin header");
  if (container.version != container_version || container.header_size < sizeof container) {
    throw_invalid_image("is corrupt, or a fatbin of an unknown version ({}).", container.version);
  }
  const Container body = file.slice(container.header_size, container.entry_bytes, "the fatbin's content");

  Fatbin fatbin{{}, container.header_size + body.size()};
  for (std::size_t offset = 0; offset < body.size();) {
    const auto header = body.get<EntryHeader>(offset, "an entry header");
    if (header.header_size < sizeof header)
      throw_invalid_image("is corrupt: an entry header has {} bytes.", header.header_size);
    const Container payload = body.slice(offset + header.header_size, header.payload_size, "an entry");
    if (header.kind == kind_ptx || header.kind == kind_cubin || header.kind == kind_lto_ir) {
      fatbin.entries.push_back(
          parse_entry(header, body.slice(offset, header.header_size + payload.size(), "an entry")));
      check_limit(fatbin.entries.size(), limits::entries, "entries or more");
    } else if (header.kind == kind_type_section) {
      check_limit(payload.size(), limits::code_bytes, "bytes in one entry");
      fatbin.type_section = payload;
      fatbin.typed_unit_count = header.minor_version;
    }
    offset += header.header_size + payload.size();
  }
  return fatbin;
}

std::string make_type_fatbin(std::string type_section, std::size_t typed_unit_count, int sm) {
  check_limit(typed_unit_count, UINT16_MAX, "units");
  type_section.resize(round_up<std::size_t>(type_section.size(), 8));
  EntryHeader entry{};
  entry.kind = kind_type_section;
  entry.version = entry_version;
  entry.header_size = sizeof entry;
  entry.payload_size = type_section.size();
  entry.minor_version = static_cast<std::uint16_t>(typed_unit_count);
  entry.sm = static_cast<std::uint32_t>(sm);
  entry.flags = flags_64_bit_linux;
  const ContainerHeader container = make_container_header(sizeof entry + type_section.size());
  static_assert(sizeof container + sizeof entry == type_fatbin_header_bytes);
  return fmt::format("{}{}{}", as_text(std::as_bytes(std::span(&container, 1))),
                     as_text(std::as_bytes(std::span(&entry, 1))), type_section);
}

Bytes decompress_entry(const FatbinEntry& entry) {
  Bytes payload = entry.payload.read();
  if (entry.compression == Compression::none) return payload;
  if (entry.compression == Compression::opaque) {
    const ContainerHeader header = make_container_header(payload.size());
    return Bytes::allocate_filled(sizeof header + payload.size(), [&](std::span<std::byte> output) {
      std::memcpy(output.data(), &header, sizeof header);
      std::ranges::copy(payload.get_view(), &output[sizeof header]);
    });
  }
  const auto throw_size_mismatch = [&] {
    throw_invalid_image(
        "is corrupt: its compressed code does not decompress to the {} bytes that the header specifies.",
        entry.uncompressed_size);
  };
  if (!is_size_plausible(entry, payload.get_view())) throw_size_mismatch();
  return Bytes::allocate_filled(entry.uncompressed_size, [&](std::span<std::byte> output) {
    if (!decompress(entry, payload.get_view(), output)) throw_size_mismatch();
  });
}

}  // namespace cumod::detail
