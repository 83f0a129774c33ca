#include "format/elf.hpp"

#include "format/parser_limits.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

// Relocatable cubins give these section types a size but no content, like SHT_NOBITS.
constexpr std::uint32_t section_cuda_global = 0x70000007;
constexpr std::uint32_t section_cuda_local = 0x70000009;
constexpr std::uint32_t section_cuda_shared = 0x7000000A;
constexpr std::uint32_t section_cuda_reserved_shared = 0x70000015;

bool has_file_bytes(std::uint32_t type) {
  return type != SHT_NULL && type != SHT_NOBITS && type != section_cuda_global && type != section_cuda_local &&
         type != section_cuda_shared && type != section_cuda_reserved_shared;
}

/// Reads names from a string table. Names may overlap, so their total length is bounded to keep the work linear.
class StringTable {
 public:
  StringTable(ByteSpan bytes, std::size_t file_size) : text_(as_text(bytes)), max_bytes_(file_size * overlap_factor) {}

  std::string_view get_name(std::uint32_t offset) {
    const auto end = offset < text_.size() ? text_.find('\0', offset) : std::string_view::npos;
    if (end == std::string_view::npos)
      throw_invalid_image("is corrupt: a name at offset {} lies outside its table.", offset);
    check_limit(end - offset, limits::name_bytes, "bytes in one name");
    check_limit(used_bytes_ += end - offset, max_bytes_, "bytes of names");
    return text_.substr(offset, end - offset);
  }

 private:
  static constexpr std::size_t overlap_factor = 4;
  std::string_view text_;
  std::size_t max_bytes_;
  std::size_t used_bytes_ = 0;
};

}  // namespace

Container ElfSection::slice_from(const Container& file) const {
  return has_file_bytes(header.sh_type) ? file.slice(header.sh_offset, header.sh_size, "a section") : Container();
}

Elf::Elf(ByteSpan bytes) : Elf(Container(Bytes(nullptr, bytes))) {
  const Container file(Bytes(nullptr, bytes));
  for (ElfSection& section : sections_) section.bytes = section.slice_from(file).read().get_view();
}

Elf::Elf(const Container& file) : header_(file.get<Elf64_Ehdr>(0, "the ELF header")), file_size_(file.size()) {
  if (std::memcmp(header_.e_ident, ELFMAG, SELFMAG) != 0)
    throw_invalid_image("is corrupt: it does not start with an ELF header.");
  if (header_.e_ident[EI_CLASS] != ELFCLASS64 || header_.e_ident[EI_DATA] != ELFDATA2LSB) {
    throw_invalid_image("is not a 64-bit little-endian ELF file, the only format that CUDA 12 and newer use.");
  }
  read_sections(file);
  check_segments(file);
}

void Elf::read_sections(const Container& file) {
  if (header_.e_shoff == 0 || header_.e_shentsize != sizeof(Elf64_Shdr)) {
    throw_invalid_image("is corrupt or stripped: it has no valid section table.");
  }
  // Counts that do not fit in the ELF header are stored in the first section header.
  const auto first = file.get<Elf64_Shdr>(header_.e_shoff, "the section table");
  const std::uint64_t count = header_.e_shnum != 0 ? header_.e_shnum : first.sh_size;
  check_limit(count, limits::sections, "sections");
  const Bytes table_bytes = file.slice(header_.e_shoff, count * sizeof(Elf64_Shdr), "the section table").read();
  const Reader table(table_bytes.get_view());

  sections_.resize(count);
  for (std::size_t index = 0; index < count; ++index) {
    ElfSection& section = sections_[index];
    section.header = table.get<Elf64_Shdr>(index * sizeof(Elf64_Shdr), "a section header");
    section.slice_from(file);
  }
  const auto names_index = header_.e_shstrndx == SHN_XINDEX ? first.sh_link : header_.e_shstrndx;
  section_names_ = get_section(names_index, "the ELF header").slice_from(file).read();
  StringTable names(section_names_.get_view(), file_size_);
  for (ElfSection& section : sections_) section.name = names.get_name(section.header.sh_name);
}

void Elf::check_segments(const Container& file) const {
  if (header_.e_phnum != 0 && header_.e_phentsize != sizeof(Elf64_Phdr)) {
    throw_invalid_image("is corrupt: its program headers have the wrong size.");
  }
  for (std::size_t index = 0; index < header_.e_phnum; ++index) {
    const Container table =
        file.slice(header_.e_phoff, header_.e_phnum * sizeof(Elf64_Phdr), "the program header table");
    const auto segment = table.get<Elf64_Phdr>(index * sizeof(Elf64_Phdr), "a program header");
    if (segment.p_filesz != 0) file.slice(segment.p_offset, segment.p_filesz, "a segment");
  }
}

const ElfSection& Elf::get_section(std::uint64_t index, std::string_view referrer) const {
  if (index >= sections_.size())
    throw_invalid_image("is corrupt: {} refers to section {}, but the section count is {}.", referrer, index,
                        sections_.size());
  return sections_[index];
}

const ElfSection* Elf::find_section(std::string_view name) const {
  const auto found = std::ranges::find(sections_, name, &ElfSection::name);
  return found != sections_.end() ? &*found : nullptr;
}

const ElfSection* Elf::find_section_by_type(std::uint32_t type) const {
  const auto found = std::ranges::find(sections_, type, [](const auto& section) { return section.header.sh_type; });
  return found != sections_.end() ? &*found : nullptr;
}

std::vector<ElfSymbol> Elf::read_symbols() const {
  // Found by type, because nvcc 12.1 writes incorrect sh_link values for the symbol table.
  const ElfSection* table = find_section_by_type(SHT_SYMTAB);
  if (table == nullptr || table->header.sh_entsize != sizeof(Elf64_Sym) ||
      table->bytes.size() % sizeof(Elf64_Sym) != 0) {
    throw_invalid_image("is corrupt or stripped: it has no valid symbol table.");
  }
  const std::size_t count = table->bytes.size() / sizeof(Elf64_Sym);
  check_limit(count, limits::symbols, "symbols");
  StringTable names(get_section(table->header.sh_link, "the symbol table").bytes, file_size_);
  const ElfSection* extended_table = find_section_by_type(SHT_SYMTAB_SHNDX);
  const Reader extended_indices(extended_table != nullptr ? extended_table->bytes : ByteSpan());

  std::vector<ElfSymbol> result(count);
  for (std::size_t index = 0; index < count; ++index) {
    ElfSymbol& symbol = result[index];
    symbol.entry = Reader(table->bytes).get<Elf64_Sym>(index * sizeof(Elf64_Sym), "a symbol");
    symbol.name = names.get_name(symbol.entry.st_name);
    if (symbol.entry.st_shndx == SHN_XINDEX) {
      symbol.section =
          &get_section(extended_indices.get<Elf32_Word>(index * sizeof(Elf32_Word), "a symbol"), "a symbol");
    } else if (!symbol.is_undefined() && symbol.entry.st_shndx < SHN_LORESERVE) {
      symbol.section = &get_section(symbol.entry.st_shndx, "a symbol");
    }
  }
  return result;
}

std::vector<ElfRelocation> Elf::read_relocations(const std::vector<ElfSymbol>& symbols) const {
  std::vector<ElfRelocation> result;
  std::size_t total_bytes = 0;
  for (const ElfSection& section : sections_) {
    const auto type = section.header.sh_type;
    if ((type != SHT_REL && type != SHT_RELA) || section.bytes.empty()) continue;
    check_limit(total_bytes += section.bytes.size(), file_size_, "bytes of relocations");
    const ElfSection& patched = get_section(section.header.sh_info, "a relocation table");
    const std::size_t stride = type == SHT_REL ? sizeof(Elf64_Rel) : sizeof(Elf64_Rela);
    for (std::size_t offset = 0; offset < section.bytes.size(); offset += stride) {
      const auto entry = Reader(section.bytes).get<Elf64_Rel>(offset, "a relocation");
      if (ELF64_R_SYM(entry.r_info) >= symbols.size() || entry.r_offset > patched.header.sh_size) {
        throw_invalid_image("is corrupt: a relocation in {} points outside its section or the symbol table.",
                            escape_string(section.name));
      }
      result.push_back({&patched, entry.r_offset, &symbols[ELF64_R_SYM(entry.r_info)]});
    }
  }
  return result;
}

}  // namespace cumod::detail
