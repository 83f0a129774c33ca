#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace cumod::detail {

struct IncludeOperand {
  std::string name;
  bool is_quoted;
};

/// The hash and the #include directives of one text, regardless of conditional compilation.
struct HeaderSummary {
  std::string digest;
  std::size_t size_bytes = 0;
  std::vector<IncludeOperand> operands{};
  bool has_computed_name = false;
  bool is_complete = true;  ///< False if the result of preprocessing may depend on a header that is not in `operands`.
};

HeaderSummary summarize_header(std::string_view text);

/// Returns the summary of the regular file at `path`, or null if there is none. The file is read again only if its
/// `FileStamp` has changed. Thread-safe. Throws `io`.
std::shared_ptr<const HeaderSummary> find_header_summary(const std::filesystem::path& path);

}  // namespace cumod::detail
