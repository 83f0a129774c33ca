#pragma once

#include <string>
#include <vector>

#include "format/fatbin.hpp"

namespace cumod::detail {

inline constexpr std::string_view archive_magic = "!<arch>\n";

/// The code of one translation unit or one device link, for all its targets.
struct FatbinUnit {
  std::string member;  ///< The name of the archive member, if the unit is in an archive.
  std::vector<FatbinEntry> entries;
  Bytes type_section{};
};

/// Returns the units in `file`: a host ELF file, an archive or a sequence of fatbins. Throws `invalid_image`.
std::vector<FatbinUnit> extract_units(const Container& file);

}  // namespace cumod::detail
