#include "format/host_binary.hpp"

#include <charconv>

#include "format/cubin.hpp"
#include "format/file_magic.hpp"
#include "format/parser_limits.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

struct MemberHeader {
  std::array<char, 16> name;
  std::array<char, 32> time_and_owner;
  std::array<char, 10> size;
  std::array<char, 2> end;
};

std::optional<std::size_t> parse_decimal(std::string_view text) {
  std::size_t value = 0;
  return std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc() ? std::optional(value)
                                                                                          : std::nullopt;
}

FileFormat identify_content(const Container& content) {
  return identify_format(content.read_prefix(identifying_prefix_bytes).get_view());
}

class FatbinExtractor {
 public:
  std::vector<FatbinUnit> extract(const Container& file) && {
    identify_content(file) == FileFormat::archive ? read_archive(file) : read_member(file);
    return std::move(units_);
  }

 private:
  void add_unit(std::vector<FatbinEntry> entries) {
    check_limit(entry_count_ += entries.size(), limits::entries, "entries or more");
    for (const FatbinEntry& entry : entries) uncompressed_bytes_ += entry.uncompressed_size;
    check_limit(uncompressed_bytes_, limits::uncompressed_bytes, "bytes of uncompressed code or more");
    if (!entries.empty()) units_.push_back({member_, std::move(entries)});
  }

  void add_fatbin(Fatbin fatbin) {
    if (fatbin.typed_unit_count != 0) {
      const Bytes section = fatbin.type_section.read();
      const std::size_t count = std::min(fatbin.typed_unit_count, units_.size() - first_untyped_index_);
      for (FatbinUnit& unit : std::span(units_).last(count)) unit.type_section = section;
      first_untyped_index_ = units_.size();
    }
    add_unit(std::move(fatbin.entries));
  }

  /// Reads consecutive fatbins, which may be separated by zero padding or whitespace.
  void read_fatbins(Container content) {
    while (const auto start = content.find_first_not_of({"\0 \r\n", 4})) {
      content = content.remove_prefix(*start);
      if (identify_content(content) != FileFormat::fatbin) {
        throw_invalid_image("is corrupt: {} bytes after a fatbin are not another fatbin.", content.size());
      }
      Fatbin fatbin = parse_fatbin(content);
      content = content.remove_prefix(fatbin.size_bytes);
      add_fatbin(std::move(fatbin));
    }
  }

  /// Some libraries store fatbins in data sections, where only the magic number identifies them.
  void scan_for_fatbins(Container content) {
    constexpr std::string_view start{"\x50\xED\x55\xBA\x01\x00\x10\x00", 8};
    constexpr std::size_t max_false_positive_count = 64;
    while (const auto found = content.find(start)) {
      content = content.remove_prefix(*found);
      Fatbin fatbin{{}, start.size()};
      try {
        fatbin = parse_fatbin(content);
      } catch (const Error& error) {
        if (error.code() == ErrorCode::io) throw;
        if (++false_positive_count_ > max_false_positive_count) return;
      }
      content = content.remove_prefix(fatbin.size_bytes);
      add_fatbin(std::move(fatbin));
    }
  }

  void read_host_elf(const Container& file) {
    const Elf elf(file);
    std::size_t total = 0;
    for (const ElfSection& section : elf.get_sections()) {
      const Container content = section.slice_from(file);
      check_limit(total += content.size(), file.size(), "bytes of sections");
      if (section.name == ".nv_fatbin" || section.name == "__nv_relfatbin") {
        read_fatbins(content);
      } else if (section.header.sh_type == SHT_PROGBITS &&
                 (section.header.sh_flags & (SHF_EXECINSTR | SHF_ALLOC)) == SHF_ALLOC) {
        scan_for_fatbins(content);
      }
    }
  }

  void read_member(const Container& content) {
    switch (identify_content(content)) {
      case FileFormat::host_elf: read_host_elf(content); break;
      case FileFormat::fatbin: read_fatbins(content); break;
      case FileFormat::cubin:
        add_unit({{CodeKind::cubin, parse_cubin(content.read().get_view()).target, Compression::none, content,
                   content.size()}});
        break;
      default: break;
    }
  }

  void read_archive(const Container& file) {
    constexpr std::size_t max_name_length = 256;
    constexpr std::string_view bsd_name_prefix = "#1/";  // Then the length of the name, which precedes the content.
    Container long_names;
    for (std::size_t offset = archive_magic.size(); offset < file.size();) {
      const auto header = file.get<MemberHeader>(offset, "an archive member's header");
      const auto size = parse_decimal({header.size.data(), header.size.size()});
      if (!size || header.end != std::array{'`', '\n'})
        throw_invalid_image("is corrupt: an archive member has no valid header.");
      Container content = file.slice(offset + sizeof header, *size, "an archive member");
      member_.assign(header.name.data(), header.name.size());
      offset = round_up<std::size_t>(offset + sizeof header + content.size(), 2);
      if (member_.starts_with("//")) long_names = content;
      if (member_.starts_with('/')) {
        const auto name_offset = parse_decimal(member_.substr(1));
        if (!name_offset) continue;  // The index or the table of long names.
        const Container name = long_names.remove_prefix(std::min(*name_offset, long_names.size()));
        member_ = as_text(name.read_prefix(max_name_length).get_view());
      } else if (member_.starts_with(bsd_name_prefix)) {
        const std::size_t name_length = parse_decimal(member_.substr(bsd_name_prefix.size())).value_or(0);
        const Container name = content.slice(0, name_length, "an archive member's name");
        member_ = as_text(name.read_prefix(max_name_length).get_view());
        content = content.remove_prefix(name_length);
      }
      member_.resize(std::min({member_.size(), member_.find('/'), member_.find('\0')}));
      member_.resize(member_.find_last_not_of(' ') + 1);
      read_member(content);
    }
  }

  std::vector<FatbinUnit> units_;
  std::string member_;
  std::size_t first_untyped_index_ = 0;
  std::size_t entry_count_ = 0;
  std::uint64_t uncompressed_bytes_ = 0;
  std::size_t false_positive_count_ = 0;
};

}  // namespace

std::vector<FatbinUnit> extract_units(const Container& file) { return FatbinExtractor().extract(file); }

}  // namespace cumod::detail
