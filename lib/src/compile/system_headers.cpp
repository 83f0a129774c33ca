#include "compile/system_headers.hpp"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <functional>
#include <sstream>

#include "compile/digest.hpp"
#include "compile/header_cache.hpp"
#include "compile/standard_headers.hpp"

namespace cumod::detail {
namespace {

namespace fs = std::filesystem;

using HeaderVisitor = std::function<void(const fs::path&, const HeaderSummary&)>;

constexpr std::string_view no_file_digest = "-";

/// Returns the concatenated hashes of the files called `name` in `directories`, and passes each to `visit` if it is
/// set.
std::string hash_files_named(const std::string& name, const std::vector<fs::path>& directories,
                             const HeaderVisitor& visit = {}) {
  std::string digests;
  for (const fs::path& directory : directories) {
    const fs::path path = directory / name;
    const auto summary = find_header_summary(path);
    if (!summary) continue;
    digests += summary->digest;
    if (visit) visit(path, *summary);
  }
  return digests.empty() ? std::string(no_file_digest) : digests;
}

class SystemHeaderScanner {
 public:
  SystemHeaderScanner(const std::vector<fs::path>& user_directories, const std::vector<fs::path>& toolkit_directories)
      : user_directories_(user_directories), toolkit_directories_(toolkit_directories) {}

  SystemHeaders scan(const std::set<std::string>& include_names) && {
    for (const std::string& name : include_names) add_name(name);
    while (!pending_.empty()) {
      const std::string name = std::move(pending_.back());
      pending_.pop_back();
      scan_name(name);
    }
    digest_.add(result_.manifest);
    result_.digest = std::move(digest_).finish_hex();
    return std::move(result_);
  }

 private:
  void add_name(const std::string& name) {
    if (visited_.insert(name).second) pending_.push_back(name);
  }

  void scan_name(const std::string& name) {
    const std::vector<StandardHeader>& standard_headers = get_standard_headers();
    const auto header = std::ranges::find(standard_headers, name, &StandardHeader::name);
    if (header != standard_headers.end()) {
      digest_.add(header->text);
      add_includes(name, summarize_header(header->text));
    }
    const HeaderVisitor add_file = [&](const fs::path& path, const HeaderSummary& summary) {
      digest_.add(path.native());
      result_.files.push_back(path);
      result_.size_bytes += summary.size_bytes;
      add_includes(name, summary);
    };
    const std::string user_digest = hash_files_named(name, user_directories_, add_file);
    const std::string toolkit_digest = hash_files_named(name, toolkit_directories_, add_file);
    result_.manifest += fmt::format("{} {} {}\n", user_digest, toolkit_digest, name);
  }

  void add_includes(const std::string& name, const HeaderSummary& summary) {
    for (const auto& [included, is_quoted] : summary.operands) {
      add_name(included);
      if (is_quoted) add_name((fs::path(name).parent_path() / included).lexically_normal());
    }
    if (const std::size_t slash = name.find('/'); summary.has_computed_name && slash != std::string::npos)
      add_library(name.substr(0, slash));
  }

  /// Adds all files in the subdirectory `library`, such as "thrust", because a computed #include may name any of them.
  void add_library(const std::string& library) {
    if (library.empty() || library.starts_with('.') || !libraries_.insert(library).second) return;
    std::set<std::string> names;
    for (const auto* directories : {&user_directories_, &toolkit_directories_}) {
      for (const fs::path& directory : *directories) {
        std::error_code error;
        for (fs::recursive_directory_iterator item(directory / library, error);
             item != fs::recursive_directory_iterator(); item.increment(error)) {
          names.insert(item->path().lexically_relative(directory));
        }
      }
    }
    for (const std::string& name : names) add_name(name);
  }

  const std::vector<fs::path>& user_directories_;
  const std::vector<fs::path>& toolkit_directories_;
  std::set<std::string> visited_;
  std::set<std::string> libraries_;
  std::vector<std::string> pending_;
  Digest digest_{"system headers"};
  SystemHeaders result_;
};

}  // namespace

SystemHeaders find_system_headers(const std::set<std::string>& include_names,
                                  const std::vector<fs::path>& user_directories,
                                  const std::vector<fs::path>& toolkit_directories) {
  return SystemHeaderScanner(user_directories, toolkit_directories).scan(include_names);
}

bool matches_manifest(std::string_view manifest, const std::vector<fs::path>& user_directories,
                      const std::vector<fs::path>& toolkit_directories) {
  std::istringstream lines{std::string(manifest)};
  for (std::string user_digest, toolkit_digest, name;
       lines >> user_digest >> toolkit_digest && std::getline(lines.ignore(), name);) {
    if (hash_files_named(name, user_directories) != user_digest) return false;
    if (toolkit_digest == no_file_digest) continue;
    const std::string current_digest = hash_files_named(name, toolkit_directories);
    if (current_digest != no_file_digest && current_digest != toolkit_digest) return false;
  }
  return true;
}

}  // namespace cumod::detail
