#include "inspect.hpp"

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>

#include "inputs.hpp"
#include "parallel.hpp"
#include "text.hpp"

namespace cumod::tool {
namespace {

std::vector<CodeEntry> read_entries(Image image, const InspectOptions& options) {
  if (image.codes().front().kind() == CodeKind::source)
    image = compile(image, options.target.value_or(default_source_target));
  std::vector<CodeEntry> entries;
  const std::vector<Image> units = image.pieces();
  for (std::size_t index = 0; index < units.size(); ++index) {
    for (const Code& code : units[index].codes()) {
      if (!options.target || code.target().sm == options.target->sm)
        entries.push_back({code, index, units[index].name()});
    }
  }
  // Validates all entries before any output is printed.
  for (auto& result : map_in_parallel(entries.size(), [&](std::size_t index) { entries[index].code.kernels(); }))
    result.get();
  return entries;
}

void print_image(const Image& image, const InspectOptions& options) {
  constexpr std::size_t chunk_size = 128;
  const std::vector<CodeEntry> entries = read_entries(image, options);
  bool has_output = false;
  if (options.json) fmt::print("{{\"images\":[");
  for (std::size_t first = 0; first < entries.size(); first += chunk_size) {
    KernelNameCache names;
    auto results = map_in_parallel(std::min(chunk_size, entries.size() - first), [&](std::size_t index) {
      const CodeEntry& entry = entries[first + index];
      const Matches matches(entry.code, options.name_filter);
      if (!options.name_filter.empty() && matches.empty()) return std::string();
      return options.json ? format_json(entry, matches, names) : format_table(entry, matches);
    });
    for (auto& result : results) {
      const std::string text = result.get();
      if (text.empty()) continue;
      if (std::exchange(has_output, true)) fmt::print("{}\n", options.json ? "," : "");
      fmt::print("{}", text);
    }
  }
  if (options.json) {
    fmt::print("]}}\n");
  } else if (!has_output) {
    fmt::print("{} contains nothing{}{}.\n", escape_unprintable(options.file.native()),
               options.target ? " built for " + options.target->name() : "",
               options.name_filter.empty()
                   ? ""
                   : fmt::format(" with \"{}\" in its name", escape_unprintable(options.name_filter)));
  }
}

}  // namespace

void inspect_file(const InspectOptions& options) {
  // Each code object is decompressed into a short-lived buffer. Reusing that memory avoids a page fault for every page.
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 64 << 20);
  process_file(options.file, [&](const Image& image) { print_image(image, options); });
}

}  // namespace cumod::tool
