#include "compile/backends/precompiled_headers.hpp"

#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>

#include "compile/counters.hpp"
#include "compile/digest.hpp"
#include "support/error.hpp"
#include "support/file.hpp"
#include "support/locked_singleton.hpp"
#include "support/log.hpp"
#include "support/parallel.hpp"
#include "support/scope_exit.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

constexpr std::pair first_version_with_pch{12, 8};
/// Smaller headers are parsed about as fast as a precompiled header is read.
constexpr std::size_t min_precompiled_bytes = 1 << 20;
/// NVRTC runs no other compilation while one uses a precompiled header, so more threads are faster without it.
constexpr unsigned max_concurrent_compilations = 3;

/// Returns the length of the longest prefix of `text` that ends with an #include line and has only comments and
/// single-line #include, #define and #pragma directives.
std::size_t find_include_prefix_length(std::string_view text) {
  std::size_t length = 0;
  for (std::size_t start = 0; (start = text.find_first_not_of(" \t\r\n", start)) != std::string_view::npos;) {
    if (text.substr(start).starts_with("/*")) {
      start = text.find("*/", start + 2);
      if (start == std::string_view::npos) break;
      start += 2;
      continue;
    }
    const std::size_t end = text.find('\n', start);
    const std::string_view line = text.substr(start, end - start);
    if (end == std::string_view::npos || contains(line, "\\")) break;
    start = end + 1;
    if (line.starts_with("//")) continue;
    if (contains(line, "/*")) break;
    if (line.starts_with("#include")) {
      length = start;
    } else if (!line.starts_with("#define") && !line.starts_with("#pragma")) {
      break;
    }
  }
  return length;
}

bool is_macro_name_character(char character) {
  return character == '_' || (character >= '0' && character <= '9') || (character >= 'a' && character <= 'z') ||
         (character >= 'A' && character <= 'Z');
}

bool contains_identifier(std::string_view text, std::string_view name) {
  for (std::size_t start = text.find(name); start != std::string_view::npos; start = text.find(name, start + 1)) {
    const std::size_t end = start + name.size();
    if ((start == 0 || !is_macro_name_character(text[start - 1])) &&
        (end == text.size() || !is_macro_name_character(text[end]))) {
      return true;
    }
  }
  return false;
}

/// Returns whether NVRTC's built-in header, which cannot be searched, may test the macro `name`.
bool is_reserved_macro_name(std::string_view name) {
  return name.starts_with('_') || name.starts_with("CU") || name.starts_with("NV") || name == "NDEBUG";
}

/// Returns whether a file of `headers` contains the identifier `name`.
bool is_mentioned_in_files(const std::string& name, const HeaderSnapshot& headers) {
  constexpr std::size_t max_result_count = 1024;
  struct SearchResults {
    std::map<std::string, bool> by_key;
  };
  const std::string key = headers.digest + name;
  if (const LockedSingleton<SearchResults> results; results->by_key.contains(key)) return results->by_key.at(key);
  const bool is_mentioned = std::ranges::any_of(headers.files, [&](const std::filesystem::path& path) {
    return contains_identifier(as_text(File::open(path, O_RDONLY).read().get_view()), name);
  });
  const LockedSingleton<SearchResults> results;
  if (results->by_key.size() == max_result_count) results->by_key.clear();
  return results->by_key[key] = is_mentioned;
}

/// Returns the #define directive that equals the option `job.options[index]`, or nothing if that is no "-DNAME" or
/// "-DNAME=VALUE", or if it may affect `prefix`.
std::optional<std::string> make_deferred_definition(const NvrtcJob& job, std::size_t index, std::string_view prefix,
                                                    const HeaderSnapshot& headers) {
  const std::string& option = job.options[index];
  // NVRTC interprets quotes, commas and spaces in an option.
  if (!option.starts_with("-D") || option.find_first_of("\"', \t\r\n\\/") != std::string::npos) return std::nullopt;
  const std::size_t equals = option.find('=');
  const std::string name = option.substr(0, equals).substr(2);
  if (name.empty() || !std::ranges::all_of(name, is_macro_name_character) || is_reserved_macro_name(name) ||
      contains_identifier(prefix, name)) {
    return std::nullopt;
  }
  for (const std::string& other : job.options) {
    const bool is_macro_option = other.starts_with("-D") || other.starts_with("-U");
    if (&other != &option && !other.starts_with("-I") &&
        contains_identifier(other.substr(is_macro_option ? 2 : 0), name))
      return std::nullopt;
  }
  const auto mentions_name = [&](const auto& header) { return contains_identifier(header.second, name); };
  if (std::ranges::any_of(job.headers, mentions_name) || is_mentioned_in_files(name, headers)) return std::nullopt;
  return fmt::format("#define {} {}\n", name, equals == std::string::npos ? "1" : option.substr(equals + 1));
}

/// A job whose text marks the end of the precompiled part.
struct SplitJob {
  NvrtcJob job;
  std::string key;  ///< Identifies the precompiled part.
};

/// Moves the macros that the first `prefix_length` bytes of the text cannot use behind them, so that jobs which differ
/// in those macros have the same key.
SplitJob split_job(const Nvrtc& nvrtc, const NvrtcJob& job, std::size_t prefix_length, const HeaderSnapshot& headers) {
  const std::string_view prefix = std::string_view(job.text).substr(0, prefix_length);
  Digest key{nvrtc.get_file().path.native(), job.path, prefix, headers.digest};
  NvrtcJob result = job;
  result.options.clear();
  std::string definitions;
  for (std::size_t index = 0; index < job.options.size(); ++index) {
    if (const auto definition = make_deferred_definition(job, index, prefix, headers)) {
      definitions += *definition;
    } else {
      key.add(result.options.emplace_back(job.options[index]));
    }
  }
  result.text.insert(prefix_length, fmt::format("#pragma nv_hdrstop\n{}#line {}\n", definitions,
                                                std::ranges::count(prefix, '\n') + 1));
  result.options.emplace_back("--diag-suppress=20283");  // Warns that no precompiled header can end after the #line.
  return {std::move(result), std::move(key).finish_hex()};
}

/// The process's precompiled headers, and the keys that may get one.
class PrecompiledHeaderTable {
 public:
  struct Lookup {
    std::shared_ptr<const File> file;
    bool should_create = false;  ///< True for only one caller with a key.
  };

  Lookup find(const std::string& key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return {};
    Entry& entry = found->second;
    entry.last_use = ++clock_;
    return {entry.file, !std::exchange(entry.is_creation_attempted, true)};
  }

  /// Records that a compilation with `key` has succeeded. `file` is its precompiled header, or null.
  void insert(const std::string& key, std::shared_ptr<const File> file) {
    Entry& entry = entries_[key];
    entry.last_use = ++clock_;
    if (file) entry.file = std::move(file);
    if (entries_.size() > max_entry_count)
      entries_.erase(std::ranges::min_element(entries_, {}, [](const auto& item) { return item.second.last_use; }));
  }

 private:
  static constexpr std::size_t max_entry_count = 4;
  struct Entry {
    std::shared_ptr<const File> file;
    bool is_creation_attempted = false;
    std::uint64_t last_use = 0;
  };
  std::map<std::string, Entry> entries_;
  std::uint64_t clock_ = 0;
};

/// Compiles `job` and returns its precompiled header as a deleted file, so that nothing remains when the process exits.
/// Throws `io`.
std::pair<NvrtcResult, std::shared_ptr<const File>> create_precompiled_header(const Nvrtc& nvrtc, NvrtcJob job) {
  std::error_code ignored_error;
  std::string directory = std::filesystem::temp_directory_path(ignored_error) / "cumod-XXXXXX";
  if (ignored_error || ::mkdtemp(directory.data()) == nullptr)
    throw_error(ErrorCode::io, "Cannot create the temporary directory {}.", escape_string(directory));
  const ScopeExit remove_directory([&] { std::filesystem::remove_all(directory, ignored_error); });
  const std::string path = directory + "/header.pch";
  job.options.push_back("--create-pch=" + path);
  NvrtcResult result = nvrtc.compile(job);
  if (result.status != 0 || !std::filesystem::exists(path, ignored_error)) return {std::move(result), nullptr};
  return {std::move(result), std::make_shared<const File>(File::open(path, O_RDONLY))};
}

/// Returns nothing unless the job succeeds while it uses or creates a precompiled header.
std::optional<NvrtcResult> try_precompiled_header(const Nvrtc& nvrtc, SplitJob split,
                                                  const std::function<bool()>& are_headers_unchanged) {
  const auto [file, should_create] = LockedSingleton<PrecompiledHeaderTable>()->find(split.key);
  if (file) {
    split.job.options.push_back("--use-pch=" + file->get_descriptor_path());
    NvrtcResult result = nvrtc.compile(split.job);
    if (result.status != 0) return std::nullopt;
    if (contains(result.log, "using precompiled header")) ++get_compile_counters().precompiled_header_hit_count;
    return result;
  }
  if (!should_create) return std::nullopt;
  try {
    auto [result, created_file] = create_precompiled_header(nvrtc, std::move(split.job));
    if (result.status != 0) return std::nullopt;
    if (are_headers_unchanged()) LockedSingleton<PrecompiledHeaderTable>()->insert(split.key, std::move(created_file));
    return std::move(result);
  } catch (const Error& error) {
    log(LogLevel::info, "No precompiled header is used. {}", error.what());
    return std::nullopt;
  }
}

}  // namespace

NvrtcResult compile_with_precompiled_header(const Nvrtc& nvrtc, const NvrtcJob& job, const HeaderSnapshot& headers,
                                            const std::function<bool()>& are_headers_unchanged) {
  static std::atomic<unsigned> active_count = 0;
  ++active_count;
  const ScopeExit decrement_count([] { --active_count; });
  const std::size_t prefix_length = find_include_prefix_length(job.text);
  if (prefix_length == 0 || headers.size_bytes < min_precompiled_bytes ||
      nvrtc.get_version() < first_version_with_pch || !has_descriptor_paths()) {
    return nvrtc.compile(job);
  }
  SplitJob split = split_job(nvrtc, job, prefix_length, headers);
  const std::string key = split.key;
  if (std::min(active_count.load(), get_core_count()) <= max_concurrent_compilations) {
    if (auto result = try_precompiled_header(nvrtc, std::move(split), are_headers_unchanged)) return *std::move(result);
  }
  NvrtcResult result = nvrtc.compile(job);
  if (result.status == 0) LockedSingleton<PrecompiledHeaderTable>()->insert(key, nullptr);
  return result;
}

}  // namespace cumod::detail
