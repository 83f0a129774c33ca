#pragma once

#include <map>
#include <string>
#include <string_view>

namespace cumod::detail {

/// The content of each `.section`, by name.
using PtxSections = std::map<std::string_view, std::string>;

/// Returns the bytes that the `.section` directives of `ptx` define. A label in a section stands for its offset, and
/// any other symbol for 0. Throws `invalid_image`.
PtxSections assemble_ptx_sections(std::string_view ptx);

}  // namespace cumod::detail
