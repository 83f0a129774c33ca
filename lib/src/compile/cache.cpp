#include "compile/cache.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <charconv>
#include <optional>

#include "compile/cache_lock.hpp"
#include "compile/counters.hpp"
#include "compile/settings.hpp"
#include "support/error.hpp"
#include "support/file.hpp"
#include "support/log.hpp"
#include "support/scope_exit.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

namespace fs = std::filesystem;

// An entry is the hex digest of its key and content, followed by the content. The writer fills the partial file,
// which is also the lock, and renames it.
constexpr std::string_view entry_suffix = ".cumod";
constexpr std::string_view partial_suffix = ".cumod-partial";
constexpr std::uint32_t default_limit_mib = 1024;

struct CacheSettings {
  fs::path directory;
  std::uint64_t limit_bytes;
};

CacheSettings read_cache_settings() {
  std::uint32_t limit_mib = default_limit_mib;
  if (const std::string text = get_environment_variable("CUMOD_CACHE_MIB"); !text.empty()) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), limit_mib);
    if (error != std::errc() || end != text.data() + text.size()) {
      log(LogLevel::warn, "CUMOD_CACHE_MIB={} is not a number of MiB, and is ignored.", escape_string(text));
      limit_mib = default_limit_mib;
    }
  }
  const auto resolve_variable = [](const char* variable, const char* relative_path) {
    const fs::path base = get_environment_variable(variable);
    return base.is_absolute() ? base / relative_path : fs::path();
  };
  fs::path directory = get_compiler_settings().cache_directory;
  if (directory.empty()) directory = resolve_variable("XDG_CACHE_HOME", "cumod");
  if (directory.empty()) directory = resolve_variable("HOME", ".cache/cumod");
  return {limit_mib == 0 ? fs::path() : directory, std::uint64_t{limit_mib} << 20U};
}

struct CacheEntry {
  fs::path path;
  std::uint64_t size_bytes;
  std::chrono::nanoseconds last_use;
  bool is_partial;
};

std::vector<CacheEntry> list_entries(const fs::path& directory) {
  std::vector<CacheEntry> entries;
  std::error_code error;
  for (fs::directory_iterator item(directory, error); item != fs::directory_iterator(); item.increment(error)) {
    const fs::path& path = item->path();
    const bool is_partial = path.extension() == partial_suffix;
    struct stat status {};
    if ((is_partial || path.extension() == entry_suffix) && path.stem().native().size() == Digest::hex_length &&
        ::lstat(path.c_str(), &status) == 0) {
      entries.push_back({path, static_cast<std::uint64_t>(status.st_size), FileStamp(status).modified, is_partial});
    }
  }
  return entries;
}

/// Deletes the least recently used entries. A scan frees an eighth of the limit, and the next scan runs when this
/// process has added that many bytes, so the cost per entry does not grow with the directory.
void evict_lru_entries(const CacheSettings& cache, std::uint64_t added_bytes) {
  static std::atomic<std::uint64_t> added_since_scan = ~std::uint64_t{0} / 2;
  const std::uint64_t headroom_bytes = cache.limit_bytes / 8;
  if ((added_since_scan += added_bytes) <= headroom_bytes) return;
  added_since_scan = 0;
  std::vector<CacheEntry> entries = list_entries(cache.directory);
  std::ranges::sort(entries, std::greater(), &CacheEntry::last_use);
  std::uint64_t total = 0;
  for (const CacheEntry& entry : entries) {
    if ((total += entry.size_bytes) > cache.limit_bytes - headroom_bytes) ::unlink(entry.path.c_str());
  }
}

std::string compute_checksum(std::string_view key, ByteSpan content) {
  return Digest({key, as_text(content)}).finish_hex();
}

std::optional<Bytes> read_entry(const fs::path& path, std::string_view key, std::uint64_t limit_bytes) {
  if (::access(path.c_str(), R_OK) != 0) return std::nullopt;
  try {
    const File file = File::open(path, O_RDONLY | O_NOFOLLOW);
    const struct stat status = file.get_status();
    const auto size = static_cast<std::size_t>(status.st_size);
    const Bytes stored = is_private(status) && size <= limit_bytes ? file.read(size) : Bytes();
    const ByteSpan content = stored.get_view().subspan(std::min(stored.size(), Digest::hex_length));
    if (as_text(stored.get_view()).starts_with(compute_checksum(key, content))) {
      ::futimens(file.get_descriptor(), nullptr);
      return stored.slice(content);
    }
    log(LogLevel::info, "The cache entry {} is corrupt or not private, and is recompiled.",
        escape_string(path.native()));
  } catch (const Error& error) {
    log(LogLevel::info, "{}", error.what());
  }
  return std::nullopt;
}

struct PartialEntry {
  fs::path path;
  std::unique_ptr<CacheLock> lock;
};

/// Returns the partial file in which to build the entry `name`, locked, or nothing if the directory is unusable. After
/// a timeout, waiters move on to the same next file, so one of them compiles and the previous owner can still resume.
std::optional<PartialEntry> lock_partial_entry(const fs::path& directory, std::string name) {
  std::error_code error;
  if (fs::create_directories(directory, error)) fs::permissions(directory, fs::perms::owner_all, error);
  try {
    while (true) {
      const fs::path path = directory / fmt::format("{}{}", name, partial_suffix);
      if (auto lock = CacheLock::acquire(path)) return PartialEntry{path, std::move(lock)};
      log(LogLevel::info, "Timed out waiting for the process that locked {}.", escape_string(path.native()));
      name = Digest({name}).finish_hex();
    }
  } catch (const Error& failure) {
    log(LogLevel::info, "The compile cache is not used. {}", failure.what());
    return std::nullopt;
  }
}

bool write_entry(const File& file, std::string_view key, ByteSpan content) {
  try {
    file.replace(as_bytes(compute_checksum(key, content).append(as_text(content))));
    return true;
  } catch (const Error& error) {
    log(LogLevel::info, "The compile cache is not used. {}", error.what());
    return false;
  }
}

}  // namespace

Bytes get_or_compute(Digest key, const std::function<Bytes()>& compute) {
  const CacheSettings cache = read_cache_settings();
  if (cache.directory.empty()) return compute();
  const std::string name = std::move(key).finish_hex();
  const fs::path entry = cache.directory / fmt::format("{}{}", name, entry_suffix);
  const auto find_entry = [&] {
    auto found = read_entry(entry, name, cache.limit_bytes);
    if (found) ++get_compile_counters().cache_hit_count;
    return found;
  };
  if (auto found = find_entry()) return *found;

  const std::optional<PartialEntry> partial = lock_partial_entry(cache.directory, name);
  if (!partial) return compute();
  bool is_published = false;
  const ScopeExit clean_up([&] {
    if (!is_published) ::unlink(partial->path.c_str());
  });
  if (auto found = find_entry()) return *found;
  Bytes content = compute();
  is_published = content.size() < cache.limit_bytes / 2 &&
                 write_entry(partial->lock->get_file(), name, content.get_view()) &&
                 ::rename(partial->path.c_str(), entry.c_str()) == 0;
  if (is_published) evict_lru_entries(cache, content.size() + Digest::hex_length);
  return content;
}

CacheInfo get_disk_cache_info() {
  const CacheSettings cache = read_cache_settings();
  CacheInfo info{cache.directory, 0, 0, cache.limit_bytes};
  for (const CacheEntry& entry : list_entries(cache.directory)) {
    info.entries += entry.is_partial ? 0 : 1;
    info.size_bytes += entry.size_bytes;
  }
  return info;
}

void clear_disk_cache() {
  for (const CacheEntry& entry : list_entries(read_cache_settings().directory)) {
    if (std::error_code error; !fs::remove(entry.path, error) && error)
      throw_error(ErrorCode::io, "Cannot delete {}: {}.", escape_string(entry.path.native()), error.message());
  }
}

}  // namespace cumod::detail
