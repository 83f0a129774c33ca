#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "image/code.hpp"

namespace cumod::detail {

/// The user's headers that a source may include, regardless of conditional compilation.
struct Headers {
  std::vector<std::filesystem::path> files;
  std::string digest;                    ///< A hash of all headers and of how each name resolves, without paths.
  bool is_complete = true;               ///< False if a macro or an option may include other headers.
  std::set<std::string> include_names;   ///< The operands of all #include directives, without delimiters.
  std::set<std::string> relative_names;  ///< The quoted operands that name a file relative to the including file.
};

/// Reads the headers of `source` recursively. Throws `io`.
Headers find_headers(const CodeState& source);

/// Returns the user's include directories of `source` in search order.
std::vector<std::filesystem::path> get_include_directories(const Source& source);

}  // namespace cumod::detail
