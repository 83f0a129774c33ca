#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace cumod::detail {

/// The files that an #include finds on the include path, directly or indirectly, regardless of conditional compilation.
struct SystemHeaders {
  std::vector<std::filesystem::path> files;
  std::size_t size_bytes = 0;  ///< The total size of `files`.
  /// A line for each name, with the hashes of the user's and the toolkit's files of that name. It contains no path.
  std::string manifest;
  std::string digest;  ///< A hash of `manifest` and of the standard headers.
};

/// Follows `include_names` through the standard headers, `user_directories` and `toolkit_directories`. Throws `io`.
SystemHeaders find_system_headers(const std::set<std::string>& include_names,
                                  const std::vector<std::filesystem::path>& user_directories,
                                  const std::vector<std::filesystem::path>& toolkit_directories);

/// Returns whether `user_directories` have the files that `manifest` records, and whether each file in
/// `toolkit_directories` that `manifest` records is unchanged. Throws `io`.
bool matches_manifest(std::string_view manifest, const std::vector<std::filesystem::path>& user_directories,
                      const std::vector<std::filesystem::path>& toolkit_directories);

}  // namespace cumod::detail
