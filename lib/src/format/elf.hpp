#pragma once

#include <elf.h>

#include <string_view>
#include <vector>

#include "format/container.hpp"

namespace cumod::detail {

inline constexpr std::string_view elf_magic{ELFMAG, SELFMAG};

struct ElfSection {
  std::string_view name;
  Elf64_Shdr header{};
  ByteSpan bytes;  ///< Empty for a section that occupies no bytes in the file.

  /// Returns the content of this section in `file`, the ELF file that it belongs to.
  Container slice_from(const Container& file) const;
};

struct ElfSymbol {
  std::string_view name;
  Elf64_Sym entry{};
  const ElfSection* section = nullptr;  ///< Null for undefined and absolute symbols.

  unsigned get_type() const { return ELF64_ST_TYPE(entry.st_info); }
  bool is_undefined() const { return entry.st_shndx == SHN_UNDEF; }
};

struct ElfRelocation {
  const ElfSection* section;  ///< The section that is patched.
  std::uint64_t offset;
  const ElfSymbol* symbol;
};

/// A view of a 64-bit ELF file whose header, sections and segments all lie inside the bytes.
class Elf {
 public:
  explicit Elf(ByteSpan bytes);
  /// Reads only the headers and the section names, and leaves `ElfSection::bytes` empty.
  explicit Elf(const Container& file);

  const Elf64_Ehdr& get_header() const { return header_; }
  const std::vector<ElfSection>& get_sections() const { return sections_; }
  std::size_t get_file_size() const { return file_size_; }
  /// Returns the first section called `name`, or null.
  const ElfSection* find_section(std::string_view name) const;

  /// Validates and returns the symbol table. The result points into this object.
  std::vector<ElfSymbol> read_symbols() const;

  /// Validates and returns all relocations. The result points into this object and into `symbols`.
  std::vector<ElfRelocation> read_relocations(const std::vector<ElfSymbol>& symbols) const;

 private:
  void read_sections(const Container& file);
  void check_segments(const Container& file) const;
  const ElfSection& get_section(std::uint64_t index, std::string_view referrer) const;
  const ElfSection* find_section_by_type(std::uint32_t type) const;

  Elf64_Ehdr header_;
  std::vector<ElfSection> sections_;
  Bytes section_names_;
  std::size_t file_size_;
};

}  // namespace cumod::detail
