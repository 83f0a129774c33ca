#include "compile/header_cache.hpp"

#include <fcntl.h>

#include <unordered_map>

#include "compile/digest.hpp"
#include "support/file.hpp"
#include "support/locked_singleton.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

struct HeaderSummaryCache {
  static constexpr std::size_t max_count = 20000;
  struct Entry {
    FileStamp stamp;
    std::shared_ptr<const HeaderSummary> summary;
  };
  std::unordered_map<std::string, Entry> entries;
};

}  // namespace

HeaderSummary summarize_header(std::string_view text) {
  constexpr std::string_view keyword = "include";
  HeaderSummary result{Digest({text}).finish_hex(), text.size()};
  for (std::size_t found = text.find(keyword); found != std::string_view::npos; found = text.find(keyword, found + 1)) {
    const std::string_view prefix = text.substr(0, text.substr(0, found).find_last_not_of(" \t") + 1);
    if (prefix.ends_with("__has_") || prefix.ends_with("*/") || prefix.ends_with("\\\n")) result.is_complete = false;
    if (!prefix.ends_with('#')) continue;
    const std::string_view operand =
        text.substr(std::min(text.find_first_not_of(" \t", found + keyword.size()), text.size()));
    if (operand.starts_with('"') || operand.starts_with('<')) {
      result.operands.push_back(
          {std::string(operand.substr(1, operand.find_first_of("\">\n", 1) - 1)), operand.starts_with('"')});
    } else {
      result.has_computed_name = true;
      result.is_complete = false;
    }
  }
  return result;
}

std::shared_ptr<const HeaderSummary> find_header_summary(const std::filesystem::path& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return nullptr;
  const FileStamp stamp(status);
  {
    const LockedSingleton<HeaderSummaryCache> cache;
    const auto found = cache->entries.find(path.native());
    if (found != cache->entries.end() && found->second.stamp == stamp) return found->second.summary;
  }
  const bool is_stamp_reliable = !stamp.is_recent();
  const File file = File::open(path, O_RDONLY);
  auto summary = std::make_shared<const HeaderSummary>(summarize_header(as_text(file.read().get_view())));
  if (is_stamp_reliable && FileStamp(file.get_status()) == stamp) {
    const LockedSingleton<HeaderSummaryCache> cache;
    if (cache->entries.size() == HeaderSummaryCache::max_count) cache->entries.clear();
    cache->entries.insert_or_assign(path.native(), HeaderSummaryCache::Entry{stamp, summary});
  }
  return summary;
}

}  // namespace cumod::detail
