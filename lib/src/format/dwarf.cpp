#include "format/dwarf.hpp"

#include <map>

#include "format/parser_limits.hpp"
#include "format/reader.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

constexpr std::size_t max_dwarf_entry_count = 1 << 22;
constexpr std::size_t max_abbreviation_count = 1 << 18;  ///< Summed over the units.
constexpr std::size_t max_attribute_count = 64;          ///< Of one entry.
constexpr std::size_t max_dwarf_string_bytes = 1 << 30;  ///< Summed over the references to .debug_str.
constexpr std::uint8_t operation_plus_constant = 0x23;

enum class DwarfAttribute : std::uint64_t {
  name = 0x03,
  byte_size = 0x0B,
  bit_offset = 0x0C,
  bit_size = 0x0D,
  upper_bound = 0x2F,
  abstract_origin = 0x31,
  count = 0x37,
  data_member_location = 0x38,
  declaration = 0x3C,
  specification = 0x47,
  type = 0x49,
  data_bit_offset = 0x6B,
  linkage_name = 0x6E,
  mips_linkage_name = 0x2007,
};

enum class DwarfForm : std::uint64_t {
  address = 0x01,
  block2 = 0x03,
  block4 = 0x04,
  data2 = 0x05,
  data4 = 0x06,
  data8 = 0x07,
  string = 0x08,
  block = 0x09,
  block1 = 0x0A,
  data1 = 0x0B,
  flag = 0x0C,
  signed_data = 0x0D,
  string_offset = 0x0E,
  unsigned_data = 0x0F,
  section_reference = 0x10,
  reference1 = 0x11,
  reference2 = 0x12,
  reference4 = 0x13,
  reference8 = 0x14,
  unsigned_reference = 0x15,
  section_offset = 0x17,
  expression = 0x18,
  flag_present = 0x19,
};

/// Reads consecutive values.
class DwarfCursor {
 public:
  DwarfCursor(ByteSpan bytes, std::size_t offset) : reader_(bytes), offset_(offset) {}

  std::size_t get_offset() const { return offset_; }
  bool is_at_end() const { return offset_ >= reader_.size(); }

  ByteSpan read_bytes(std::uint64_t size) {
    const ByteSpan bytes = reader_.slice(offset_, size, "a DWARF value");
    offset_ += size;
    return bytes;
  }

  /// `size` must be at most 8.
  std::uint64_t read_integer(std::size_t size) {
    std::uint64_t value = 0;
    std::memcpy(&value, read_bytes(size).data(), size);
    return value;
  }

  /// Ignores the bits after the first 64.
  std::uint64_t read_leb128(bool is_signed = false) {
    std::uint64_t value = 0;
    for (std::size_t shift = 0;; shift += 7) {
      const std::uint64_t byte = read_integer(1);
      if (shift < 64) value |= (byte & 0x7FU) << shift;
      if (byte >= 0x80) continue;
      return is_signed && byte >= 0x40 && shift < 57 ? value | UINT64_MAX << (shift + 7) : value;
    }
  }

  std::string_view read_string() {
    const std::string_view rest = as_text(reader_.slice(offset_, reader_.size() - offset_, "a DWARF string"));
    const std::size_t length = std::min(rest.find('\0'), rest.size());
    check_limit(length, limits::name_bytes, "bytes in a DWARF string");
    return as_text(read_bytes(length + 1).first(length));
  }

 private:
  Reader reader_;
  std::size_t offset_;
};

class DwarfParser {
 public:
  explicit DwarfParser(const DwarfSections& sections) : sections_(sections) {}

  std::vector<DwarfEntry> parse() && {
    check_limit(sections_.info.size(), limits::code_bytes, "bytes of DWARF");
    for (DwarfCursor units(sections_.info, 0); !units.is_at_end();) {
      unit_offset_ = units.get_offset();
      const std::uint64_t unit_bytes = units.read_integer(4);
      const std::size_t content_offset = units.get_offset();
      units.read_bytes(unit_bytes);
      if (unit_bytes != 0) parse_unit({sections_.info.first(units.get_offset()), content_offset});
    }
    return std::move(entries_);
  }

 private:
  struct Abbreviation {
    DwarfTag tag;
    bool has_children;
    std::vector<std::pair<DwarfAttribute, DwarfForm>> attributes{};
  };
  using Abbreviations = std::map<std::uint64_t, Abbreviation>;

  struct Value {
    std::uint64_t number = 0;
    ByteSpan block{};
    std::string_view text{};
  };

  const Abbreviations& get_abbreviations(std::uint64_t offset) {
    const auto [table, is_new] = abbreviations_.try_emplace(offset);
    if (!is_new) return table->second;
    DwarfCursor cursor(sections_.abbreviations, offset);
    while (const std::uint64_t code = cursor.read_leb128()) {
      const auto tag = static_cast<DwarfTag>(static_cast<std::uint16_t>(cursor.read_leb128()));
      Abbreviation abbreviation{tag, cursor.read_integer(1) != 0};
      while (const std::uint64_t attribute = cursor.read_leb128()) {
        abbreviation.attributes.emplace_back(DwarfAttribute{attribute}, DwarfForm{cursor.read_leb128()});
        check_limit(abbreviation.attributes.size(), max_attribute_count, "attributes or more in a DWARF entry");
      }
      cursor.read_leb128();
      table->second.emplace(code, std::move(abbreviation));
      check_limit(++abbreviation_count_, max_abbreviation_count, "DWARF abbreviations or more");
    }
    check_limit(abbreviation_bytes_ += cursor.get_offset() - offset, limits::code_bytes, "bytes of abbreviations");
    return table->second;
  }

  void parse_unit(DwarfCursor cursor) {
    version_ = cursor.read_integer(2);
    if (version_ < 2 || version_ > 4) throw_invalid_image("has DWARF {}, but cumod reads versions 2 to 4.", version_);
    const Abbreviations& abbreviations = get_abbreviations(cursor.read_integer(4));
    if (cursor.read_integer(1) != sizeof(void*)) throw_invalid_image("has DWARF whose addresses are not 64 bits wide.");
    std::vector<std::size_t> parents;
    while (!cursor.is_at_end()) {
      const auto offset = static_cast<std::uint32_t>(cursor.get_offset());
      const std::uint64_t code = cursor.read_leb128();
      if (code == 0 && !parents.empty()) {
        entries_[parents.back()].descendant_count = static_cast<std::uint32_t>(entries_.size() - parents.back() - 1);
        parents.pop_back();
      }
      if (code == 0) continue;
      const auto abbreviation = abbreviations.find(code);
      if (abbreviation == abbreviations.end())
        throw_invalid_image("is corrupt: a DWARF entry has the undefined abbreviation {}.", code);
      if (abbreviation->second.has_children) parents.push_back(entries_.size());
      entries_.push_back(parse_entry(abbreviation->second, cursor));
      entries_.back().offset = offset;
      check_limit(entries_.size(), max_dwarf_entry_count, "DWARF entries or more");
    }
  }

  DwarfEntry parse_entry(const Abbreviation& abbreviation, DwarfCursor& cursor) {
    DwarfEntry entry{.tag = abbreviation.tag};
    std::optional<std::uint64_t> leading_bit_count;
    for (const auto& [attribute, form] : abbreviation.attributes) {
      const Value value = read_value(form, cursor);
      switch (attribute) {
        case DwarfAttribute::name: entry.name = value.text; break;
        case DwarfAttribute::linkage_name:
        case DwarfAttribute::mips_linkage_name: entry.linkage_name = value.text; break;
        case DwarfAttribute::type: entry.type = static_cast<std::uint32_t>(value.number); break;
        case DwarfAttribute::abstract_origin:
        case DwarfAttribute::specification: entry.origin = static_cast<std::uint32_t>(value.number); break;
        case DwarfAttribute::declaration: entry.is_declaration = value.number != 0; break;
        case DwarfAttribute::byte_size: entry.size_bytes = value.number; break;
        case DwarfAttribute::count: entry.element_count = value.number; break;
        case DwarfAttribute::upper_bound: entry.element_count = value.number + 1; break;
        case DwarfAttribute::bit_size: entry.bit_count = value.number; break;
        case DwarfAttribute::bit_offset: leading_bit_count = value.number; break;
        case DwarfAttribute::data_bit_offset: entry.offset_bits = value.number; break;
        case DwarfAttribute::data_member_location: entry.offset_bits = evaluate_location(value) * 8; break;
      }
    }
    // DWARF 2 counts from the most significant bit of a storage unit of `size_bytes`.
    if (leading_bit_count) entry.offset_bits += entry.size_bytes * 8 - *leading_bit_count - entry.bit_count;
    return entry;
  }

  static std::uint64_t evaluate_location(const Value& value) {
    if (value.block.empty()) return value.number;
    DwarfCursor expression(value.block, 0);
    if (expression.read_integer(1) != operation_plus_constant)
      throw_invalid_image("has a DWARF member whose offset is not a constant.");
    return expression.read_leb128();
  }

  Value read_value(DwarfForm form, DwarfCursor& cursor) {
    switch (form) {
      case DwarfForm::flag_present: return {1};
      case DwarfForm::flag:
      case DwarfForm::data1: return {cursor.read_integer(1)};
      case DwarfForm::data2: return {cursor.read_integer(2)};
      case DwarfForm::section_offset:
      case DwarfForm::data4: return {cursor.read_integer(4)};
      case DwarfForm::address:
      case DwarfForm::data8: return {cursor.read_integer(8)};
      case DwarfForm::signed_data: return {cursor.read_leb128(true)};
      case DwarfForm::unsigned_data: return {cursor.read_leb128()};
      case DwarfForm::section_reference: return {cursor.read_integer(version_ == 2 ? 8 : 4)};
      case DwarfForm::reference1: return {unit_offset_ + cursor.read_integer(1)};
      case DwarfForm::reference2: return {unit_offset_ + cursor.read_integer(2)};
      case DwarfForm::reference4: return {unit_offset_ + cursor.read_integer(4)};
      case DwarfForm::reference8: return {unit_offset_ + cursor.read_integer(8)};
      case DwarfForm::unsigned_reference: return {unit_offset_ + cursor.read_leb128()};
      case DwarfForm::block1: return {.block = cursor.read_bytes(cursor.read_integer(1))};
      case DwarfForm::block2: return {.block = cursor.read_bytes(cursor.read_integer(2))};
      case DwarfForm::block4: return {.block = cursor.read_bytes(cursor.read_integer(4))};
      case DwarfForm::expression:
      case DwarfForm::block: return {.block = cursor.read_bytes(cursor.read_leb128())};
      case DwarfForm::string: return {.text = cursor.read_string()};
      case DwarfForm::string_offset: {
        const std::string_view text = DwarfCursor(sections_.strings, cursor.read_integer(4)).read_string();
        check_limit(string_bytes_ += text.size(), max_dwarf_string_bytes, "bytes of DWARF strings or more");
        return {.text = text};
      }
    }
    throw_invalid_image("has DWARF with the unknown form {}.", static_cast<std::uint64_t>(form));
  }

  DwarfSections sections_;
  std::map<std::uint64_t, Abbreviations> abbreviations_;  ///< By offset.
  std::vector<DwarfEntry> entries_;
  std::size_t abbreviation_count_ = 0;
  std::size_t abbreviation_bytes_ = 0;
  std::size_t string_bytes_ = 0;
  std::uint64_t unit_offset_ = 0;
  std::uint64_t version_ = 0;
};

}  // namespace

std::vector<DwarfEntry> parse_dwarf(const DwarfSections& sections) { return DwarfParser(sections).parse(); }

}  // namespace cumod::detail
