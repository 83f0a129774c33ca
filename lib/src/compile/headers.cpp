#include "compile/headers.hpp"

#include <fcntl.h>

#include <map>

#include "compile/digest.hpp"
#include "compile/header_cache.hpp"
#include "support/error.hpp"
#include "support/file.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

namespace fs = std::filesystem;

bool has_header_extension(const fs::path& path) {
  const std::string extension = path.extension();
  return extension.starts_with(".h") || extension == ".cuh" || extension.starts_with(".in");
}

class HeaderScanner {
 public:
  explicit HeaderScanner(const CodeState& code)
      : options_(code.get_source().options), directories_(get_include_directories(code.get_source())) {
    for (const std::string& option : options_.options) {
      if (option.starts_with("-I") || contains(option, "include") || contains(option, "pch"))
        result_.is_complete = false;
    }
    const std::string_view text = as_text(code.get_bytes().get_view());
    const fs::path source_directory = code.get_source().path.parent_path();
    add_includes(summarize_header(text), source_directory);
    for (const auto& [name, header_text] : options_.headers) {
      digest_.add(name);
      add_includes(summarize_header(header_text), fs::path(name).parent_path());
    }
    scan_pending_headers();
    if (result_.is_complete) return;
    add_likely_headers();
    for (const std::string& option : options_.options) add_mentioned_headers(option, source_directory);
    add_mentioned_headers(text, source_directory);
    // NOLINTNEXTLINE(modernize-loop-convert): the loop appends to the files.
    for (std::size_t index = 0; index < result_.files.size(); ++index) {
      const fs::path path = result_.files[index];
      add_mentioned_headers(as_text(File::open(path, O_RDONLY).read().get_view()), path.parent_path());
      scan_pending_headers();
    }
  }

  Headers take_result() && {
    result_.digest = std::move(digest_).finish_hex();
    return std::move(result_);
  }

 private:
  void scan_pending_headers() {
    while (!pending_.empty()) {
      const auto [directory, summary] = std::move(pending_.back());
      pending_.pop_back();
      add_includes(*summary, directory);
    }
  }

  /// Adds all headers in the include directories, because a computed #include may name any of them.
  void add_likely_headers() {
    for (const fs::path& directory : directories_) {
      std::error_code error;
      for (fs::directory_iterator item(directory, error); item != fs::directory_iterator(); item.increment(error)) {
        if (has_header_extension(item->path())) add_header(item->path().filename().native(), &directory);
      }
    }
  }

  /// Adds each header whose path occurs anywhere in `text`, such as in a macro definition or a compiler option.
  void add_mentioned_headers(std::string_view text, const fs::path& including_directory) {
    constexpr std::string_view delimiters = " \t\r\n\"<>(),=";
    for (std::size_t start = 0; start < text.size();) {
      const std::string_view token = text.substr(start, text.find_first_of(delimiters, start) - start);
      if (contains(token, ".") && has_header_extension(token)) add_header(token, &including_directory);
      start += token.size() + 1;
    }
  }

  void add_includes(const HeaderSummary& summary, const fs::path& including_directory) {
    digest_.add(summary.digest);
    result_.is_complete &= summary.is_complete;
    for (const auto& [name, is_quoted] : summary.operands) {
      if (options_.headers.contains(name)) continue;
      result_.include_names.emplace(name);
      if (std::error_code ignored_error; is_quoted && fs::is_regular_file(including_directory / name, ignored_error))
        result_.relative_names.emplace(name);
      add_header(name, is_quoted ? &including_directory : nullptr);
    }
  }

  /// Adds the file `name` from every directory that has it, so that the compiler's search order does not matter.
  /// `including_directory` is null if it is not searched.
  void add_header(std::string_view name, const fs::path* including_directory) {
    std::string file_indices;
    const auto search_directory = [&](const fs::path& directory) {
      const fs::path path = directory / name;
      auto summary = find_header_summary(path);
      if (!summary) return;
      std::error_code ignored_error;
      const fs::path parent = fs::canonical(fs::absolute(path, ignored_error).parent_path(), ignored_error);
      const auto [entry, is_new] = file_indices_.try_emplace(parent / path.filename(), result_.files.size());
      file_indices += fmt::format("{} ", entry->second);
      if (!is_new) return;
      pending_.emplace_back(path.parent_path(), std::move(summary));
      result_.files.push_back(path);
    };
    if (including_directory != nullptr) search_directory(*including_directory);
    std::ranges::for_each(directories_, search_directory);
    digest_.add(file_indices);
  }

  const SourceOptions& options_;
  std::vector<fs::path> directories_;
  std::map<fs::path, std::size_t> file_indices_;  ///< The index in `Headers::files` of each resolved path.
  /// The directory and summary of each header whose directives have not been followed.
  std::vector<std::pair<fs::path, std::shared_ptr<const HeaderSummary>>> pending_;
  Digest digest_{"headers"};
  Headers result_;
};

}  // namespace

std::vector<fs::path> get_include_directories(const Source& source) {
  std::vector<fs::path> directories = source.options.include_folders;
  if (source.path.is_absolute()) directories.insert(directories.begin(), source.path.parent_path());
  return directories;
}

Headers find_headers(const CodeState& source) { return HeaderScanner(source).take_result(); }

}  // namespace cumod::detail
