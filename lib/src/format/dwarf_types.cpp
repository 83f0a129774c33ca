#include "format/dwarf_types.hpp"

#include <unordered_set>

#include <cumod/host_type.hpp>

#include "format/elf.hpp"
#include "format/ptx_sections.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

constexpr std::size_t max_dwarf_visit_count = 1 << 24;

class DwarfTypeReader {
 public:
  explicit DwarfTypeReader(const DwarfSections& sections) : entries_(parse_dwarf(sections)) {}

  TypeTable read(std::span<const std::string> symbols) && {
    std::unordered_set<std::string_view> remaining(symbols.begin(), symbols.end());
    for (const DwarfEntry& entry : entries_) {
      if (entry.is_declaration || (entry.tag != DwarfTag::subprogram && entry.tag != DwarfTag::variable)) continue;
      // A local variable has no linkage name, and may have the name of a global.
      const std::string_view symbol = resolve_origin(entry).linkage_name;
      if (remaining.erase(symbol) == 0) continue;
      if (entry.tag == DwarfTag::variable) {
        table_.globals.emplace(symbol, read_variable(entry)).first->second.name.clear();
        continue;
      }
      std::vector<VariableInfo>& parameters = table_.kernels[std::string(symbol)];
      for_each_child(entry, [&](const DwarfEntry& child) {
        if (child.tag == DwarfTag::formal_parameter) table_.add_variable(parameters, read_variable(child));
      });
    }
    while (!incomplete_structs_.empty()) {
      const auto [entry, type] = incomplete_structs_.back();
      incomplete_structs_.pop_back();
      add_fields(*entry, 0, 0, *type);
    }
    table_.validate();
    return std::move(table_);
  }

 private:
  struct QualifiedType {
    TypeInfo* type;
    bool is_const = false;
    bool is_alias = false;
  };

  const DwarfEntry& get_entry(std::uint32_t offset) const {
    const auto found = std::ranges::lower_bound(entries_, offset, {}, &DwarfEntry::offset);
    if (found == entries_.end() || found->offset != offset)
      throw_invalid_image("is corrupt: its DWARF refers to offset {}, where no entry starts.", offset);
    return *found;
  }

  const DwarfEntry& resolve_origin(const DwarfEntry& entry) const {
    return entry.origin != 0 && entry.name.empty() && entry.linkage_name.empty() ? get_entry(entry.origin) : entry;
  }

  template <class Visit>
  void for_each_child(const DwarfEntry& parent, Visit visit) {
    for (const DwarfEntry* child = &parent + 1; child <= &parent + parent.descendant_count;
         child += 1 + child->descendant_count) {
      check_limit(++visit_count_, max_dwarf_visit_count, "members of types or more");
      visit(*child);
    }
  }

  VariableInfo read_variable(const DwarfEntry& entry) {
    const DwarfEntry& origin = resolve_origin(entry);
    const QualifiedType type = get_type(origin.type, 0);
    return {std::string(origin.name), type.type, type.is_const};
  }

  TypeInfo* add_type(TypeKind kind, std::string_view name, std::size_t size_bytes, const TypeInfo* element = nullptr) {
    return &table_.add_type({kind, std::string(name), size_bytes, element});
  }

  QualifiedType get_type(std::uint32_t offset, std::size_t depth) {
    check_limit(depth, limits::type_depth, "levels of nested types or more");
    if (const auto found = types_.find(offset); found != types_.end()) return found->second;
    const QualifiedType type =
        offset == 0 ? QualifiedType{add_type(TypeKind::opaque, "void", 0)} : read_type(get_entry(offset), depth + 1);
    return types_[offset] = type;
  }

  QualifiedType read_type(const DwarfEntry& entry, std::size_t depth) {
    switch (entry.tag) {
      case DwarfTag::base_type: return {add_type(TypeKind::number, entry.name, entry.size_bytes)};
      case DwarfTag::enumeration_type: return {add_type(TypeKind::enumeration, entry.name, entry.size_bytes)};
      case DwarfTag::subroutine_type: return {add_type(TypeKind::function, "function", 0)};
      case DwarfTag::volatile_type:
      case DwarfTag::restrict_type: return get_type(entry.type, depth);
      case DwarfTag::const_type: {
        QualifiedType type = get_type(entry.type, depth);
        type.is_const = true;
        return type;
      }
      case DwarfTag::type_alias: return read_alias(entry, get_type(entry.type, depth));
      case DwarfTag::pointer_type:
      case DwarfTag::reference_type:
      case DwarfTag::rvalue_reference_type: return {add_pointer(entry, get_type(entry.type, depth))};
      case DwarfTag::array_type: return read_array(entry, get_type(entry.type, depth));
      case DwarfTag::class_type:
      case DwarfTag::structure_type: return {add_struct(entry, TypeKind::structure)};
      case DwarfTag::union_type: return {add_struct(entry, TypeKind::union_type)};
      default: return {add_type(TypeKind::opaque, entry.name, entry.size_bytes)};
    }
  }

  QualifiedType read_alias(const DwarfEntry& entry, QualifiedType target) {
    target.is_alias = true;
    if (target.type->kind == TypeKind::number && (entry.name == "CUdeviceptr" || entry.name == "uintptr_t")) {
      target.type = add_type(TypeKind::number, entry.name, target.type->size_bytes);
    } else if (target.type->name.empty()) {
      target.type->name = entry.name;
    }
    return target;
  }

  TypeInfo* add_pointer(const DwarfEntry& entry, QualifiedType pointee) {
    const std::string& name = pointee.type->name;
    // nvcc describes `std::byte` as `unsigned char`, so these may be untyped bytes. `uint8_t` is not.
    if (!pointee.is_alias && (name == "unsigned char" || name == "char"))
      pointee.type = add_type(TypeKind::opaque, name, 1);
    const char* suffix = entry.tag == DwarfTag::pointer_type ? "*" : "&";
    const char* format = !pointee.is_const                         ? "{}{}"
                         : pointee.type->kind == TypeKind::pointer ? "{} const{}"
                                                                   : "const {}{}";
    return add_type(TypeKind::pointer, fmt::format(fmt::runtime(format), name, suffix), sizeof(void*), pointee.type);
  }

  QualifiedType read_array(const DwarfEntry& entry, QualifiedType type) {
    std::vector<std::uint64_t> counts;
    for_each_child(entry, [&](const DwarfEntry& child) {
      if (child.tag == DwarfTag::subrange_type) counts.push_back(child.element_count);
      check_limit(counts.size(), limits::type_depth, "array dimensions or more");
    });
    std::ranges::reverse(counts);
    for (const std::uint64_t count : counts) {
      std::size_t size_bytes = 0;
      // An array without a bound has a count of 0 or -1.
      if (count > UINT64_MAX / 2 || __builtin_mul_overflow(count, type.type->size_bytes, &size_bytes)) size_bytes = 0;
      std::string name = type.type->name;
      const std::size_t element_length = type.type->kind == TypeKind::array ? name.find('[') : name.size();
      name.insert(std::min(element_length, name.size()), size_bytes != 0 ? fmt::format("[{}]", count) : "[]");
      type.type = add_type(TypeKind::array, name, size_bytes, type.type);
    }
    return type;
  }

  /// The fields are added later, because they may point to the struct.
  TypeInfo* add_struct(const DwarfEntry& entry, TypeKind kind) {
    if (entry.is_declaration || entry.size_bytes == 0) return add_type(TypeKind::opaque, entry.name, 0);
    if (find_cuda_number_type(entry.name)) return add_type(TypeKind::number, entry.name, entry.size_bytes);
    // nvcc numbers the types that have no name.
    const bool is_unnamed =
        entry.name.starts_with("__C") && entry.name.find_first_not_of("0123456789", 3) == std::string_view::npos;
    return incomplete_structs_.emplace_back(&entry, add_type(kind, is_unnamed ? "" : entry.name, entry.size_bytes))
        .second;
  }

  void add_fields(const DwarfEntry& entry, std::uint64_t offset_bits, std::size_t depth, TypeInfo& owner) {
    check_limit(depth, limits::type_depth, "levels of base classes or more");
    for_each_child(entry, [&](const DwarfEntry& member) {
      if (member.is_declaration || (member.tag != DwarfTag::member && member.tag != DwarfTag::inheritance)) return;
      const std::uint64_t member_bits = offset_bits + member.offset_bits;
      // nvcc lowers a base class to a member with the prefix "__b_".
      const bool is_base = member.tag == DwarfTag::inheritance || member.name.starts_with("__b_");
      if (is_base || member.name.empty()) {
        const DwarfEntry& type = get_entry(member.type);
        if (type.tag == DwarfTag::structure_type || type.tag == DwarfTag::class_type)
          return add_fields(type, member_bits, depth + 1, owner);
      }
      VariableInfo field = read_variable(member);
      if (member.name == "__vptr" || member.name.starts_with("_vptr")) {
        field.type = add_type(TypeKind::pointer, "vtable*", sizeof(void*), add_type(TypeKind::function, "function", 0));
      }
      field.offset_bytes = member_bits / 8;
      field.bit_offset = member_bits % 8;
      field.bit_count = static_cast<std::uint32_t>(member.bit_count);
      table_.add_variable(owner.fields, std::move(field));
    });
  }

  std::vector<DwarfEntry> entries_;
  std::unordered_map<std::uint32_t, QualifiedType> types_;  ///< By offset.
  std::vector<std::pair<const DwarfEntry*, TypeInfo*>> incomplete_structs_;
  std::size_t visit_count_ = 0;
  TypeTable table_;
};

template <class GetSection>
TypeTable read_dwarf_types(GetSection get_section, std::span<const std::string> symbols) {
  return DwarfTypeReader({get_section(".debug_info"), get_section(".debug_abbrev"), get_section(".debug_str")})
      .read(symbols);
}

}  // namespace

TypeTable read_cubin_dwarf_types(ByteSpan cubin, std::span<const std::string> symbols) {
  const Elf elf(cubin);
  const auto get_section = [&](std::string_view name) {
    const ElfSection* section = elf.find_section(name);
    return section != nullptr ? section->bytes : ByteSpan();
  };
  return read_dwarf_types(get_section, symbols);
}

TypeTable read_ptx_dwarf_types(ByteSpan ptx, std::span<const std::string> symbols) {
  PtxSections sections = assemble_ptx_sections(as_text(ptx));
  const auto get_section = [&](std::string_view name) { return as_bytes(sections[name]); };
  return read_dwarf_types(get_section, symbols);
}

}  // namespace cumod::detail
