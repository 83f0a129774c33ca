#include "compile/portable_cache.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <sstream>

#include "compile/settings.hpp"
#include "format/parser_limits.hpp"
#include "support/error.hpp"
#include "support/file.hpp"
#include "support/log.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

constexpr std::string_view portable_magic = "cumod-portable-cache";
constexpr int portable_format_version = 1;
constexpr std::size_t max_portable_header_bytes = 128;
constexpr mode_t portable_file_mode = 0644;
constexpr mode_t portable_directory_mode = 0755;

std::string format_portable_header(std::string_view key, const PortableEntry& entry) {
  const std::string checksum = Digest({key, std::to_string(entry.toolkit_major_version),
                                       as_text(entry.dependencies.get_view()), as_text(entry.content.get_view())})
                                   .finish_hex();
  return fmt::format("{} {} {} {} {}\n", portable_magic, portable_format_version, entry.toolkit_major_version,
                     entry.dependencies.size(), checksum);
}

/// Throws `io` with the reason if `stored` is not an entry for `key`.
PortableEntry parse_portable_entry(const Bytes& stored, std::string_view key) {
  const std::string_view prefix = as_text(stored.get_view()).substr(0, max_portable_header_bytes);
  const std::string header(prefix.substr(0, prefix.find('\n') + 1));
  std::istringstream fields(header);
  std::string magic;
  int version = 0;
  if (fields >> magic >> version && magic == portable_magic && version != portable_format_version) {
    throw_error(ErrorCode::io, "Its format version is {}, but this library reads version {}.", version,
                portable_format_version);
  }
  int major_version = 0;
  std::size_t dependency_bytes = 0;
  const ByteSpan body = stored.get_view().subspan(header.size());
  if (fields >> major_version >> dependency_bytes && dependency_bytes <= body.size()) {
    PortableEntry entry{major_version, stored.slice(body.subspan(dependency_bytes)),
                        stored.slice(body.first(dependency_bytes))};
    if (format_portable_header(key, entry) == header) return entry;
  }
  throw_error(ErrorCode::io, "It is corrupt.");
}

/// Creates `directory` and its missing parents so that all users can read them, regardless of the umask.
void create_readable_directories(const std::filesystem::path& directory) {
  if (directory.empty() || ::access(directory.c_str(), F_OK) == 0) return;
  if (directory.has_relative_path()) create_readable_directories(directory.parent_path());
  if (::mkdir(directory.c_str(), portable_directory_mode) == 0) ::chmod(directory.c_str(), portable_directory_mode);
}

}  // namespace

PortableCacheFile::PortableCacheFile(const std::function<Digest()>& make_key) {
  const CompilerSettings settings = get_compiler_settings();
  if (settings.portable_cache_directory.empty()) return;
  key_ = make_key().finish_hex();
  path_ = settings.portable_cache_directory / (key_ + ".cumod-portable");
  is_writable_ = settings.write_portable_cache;
}

std::optional<PortableEntry> PortableCacheFile::read(const CompileRequest& request) const {
  if (path_.empty() || (::access(path_.c_str(), F_OK) != 0 && errno == ENOENT)) return std::nullopt;
  try {
    const File file = File::open(path_, O_RDONLY);
    const struct stat status = file.get_status();
    const auto size_bytes = static_cast<std::size_t>(status.st_size);
    if ((status.st_mode & S_IWOTH) != 0) throw_error(ErrorCode::io, "It is writable by all users.");
    if (size_bytes > limits::code_bytes)
      throw_error(ErrorCode::io, "Its size of {} bytes exceeds the limit of {}.", size_bytes, limits::code_bytes);
    PortableEntry entry = parse_portable_entry(file.read(size_bytes), key_);
    if (request.accepts_toolkit(entry.toolkit_major_version)) return entry;
    throw_error(ErrorCode::io, "It was built with CUDA {}, which is newer than the driver.",
                entry.toolkit_major_version);
  } catch (const Error& error) {
    log(LogLevel::warn, "The portable cache entry {} is ignored. {}", escape_string(path_.native()), error.what());
    return std::nullopt;
  }
}

void PortableCacheFile::write(const PortableEntry& entry) const {
  if (!is_writable_) return;
  create_readable_directories(path_.parent_path());
  replace_file(path_,
               as_bytes(format_portable_header(key_, entry)
                            .append(as_text(entry.dependencies.get_view()))
                            .append(as_text(entry.content.get_view()))),
               std::filesystem::perms{portable_file_mode});
}

}  // namespace cumod::detail
