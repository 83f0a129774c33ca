#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "support/bytes.hpp"

namespace cumod::detail {

struct DwarfSections {
  ByteSpan info;           ///< .debug_info
  ByteSpan abbreviations;  ///< .debug_abbrev
  ByteSpan strings;        ///< .debug_str
};

enum class DwarfTag : std::uint16_t {
  array_type = 0x01,
  class_type = 0x02,
  enumeration_type = 0x04,
  formal_parameter = 0x05,
  member = 0x0D,
  pointer_type = 0x0F,
  reference_type = 0x10,
  structure_type = 0x13,
  subroutine_type = 0x15,
  type_alias = 0x16,
  union_type = 0x17,
  inheritance = 0x1C,
  subrange_type = 0x21,
  base_type = 0x24,
  const_type = 0x26,
  subprogram = 0x2E,
  variable = 0x34,
  volatile_type = 0x35,
  restrict_type = 0x37,
  rvalue_reference_type = 0x42,
};

/// A debugging information entry, with the attributes that describe types. Its descendants follow it.
struct DwarfEntry {
  std::uint32_t offset = 0;  ///< In .debug_info, like `type` and `origin`.
  std::uint32_t descendant_count = 0;
  std::uint32_t type = 0;    ///< 0 for `void`.
  std::uint32_t origin = 0;  ///< The entry that has the remaining attributes, or 0.
  DwarfTag tag{};
  bool is_declaration = false;
  std::string_view name{};
  std::string_view linkage_name{};
  std::uint64_t size_bytes = 0;
  std::uint64_t element_count = 0;
  std::uint64_t bit_count = 0;
  std::uint64_t offset_bits = 0;  ///< Of a member in its struct.
};

/// Returns the entries of all units of DWARF 2 to 4, ordered by offset. Names point into `sections`. Throws
/// `invalid_image`.
std::vector<DwarfEntry> parse_dwarf(const DwarfSections& sections);

}  // namespace cumod::detail
