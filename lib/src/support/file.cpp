#include "support/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <system_error>

#include "support/error.hpp"
#include "support/scope_exit.hpp"
#include "support/text.hpp"

namespace cumod::detail {

FileStamp::FileStamp(const struct stat& status)
    : identity(status.st_dev, status.st_ino),
      size(status.st_size),
      modified(std::chrono::seconds(status.st_mtim.tv_sec) + std::chrono::nanoseconds(status.st_mtim.tv_nsec)),
      changed(std::chrono::seconds(status.st_ctim.tv_sec) + std::chrono::nanoseconds(status.st_ctim.tv_nsec)) {}

FileStamp FileStamp::from_path(const std::filesystem::path& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 ? FileStamp(status) : FileStamp();
}

bool FileStamp::is_recent() const {
  using namespace std::chrono_literals;
  const auto tick = changed % 1s == 0s ? 2000ms : 20ms;
  return std::chrono::abs(std::chrono::system_clock::now().time_since_epoch() - changed) < tick;
}

File::File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {
  if (descriptor_ < 0) throw_io_error("open");
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

File File::open(const std::filesystem::path& path, int flags) {
  // O_NONBLOCK keeps a named pipe from hanging the call; it has no effect on regular files.
  File file(::open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, S_IRUSR | S_IWUSR), path.string());
  if (const auto mode = file.get_status().st_mode; !S_ISREG(mode)) {
    throw_error(ErrorCode::io, "Cannot read {}: it is {}.", escape_string(file.name_),
                S_ISDIR(mode) ? "a directory" : "not a regular file");
  }
  return file;
}

File File::create_memfd(ByteSpan content) {
  File file(::memfd_create("cumod", MFD_CLOEXEC), "a file in memory");
  if (!content.empty()) file.replace(content);
  return file;
}

std::string File::get_descriptor_path() const { return fmt::format("/proc/self/fd/{}", descriptor_); }

struct stat File::get_status() const {
  struct stat result {};
  if (::fstat(descriptor_, &result) != 0) throw_io_error("examine");
  return result;
}

std::optional<bool> File::has_open_writer() const {
  // NFS, CIFS and SMB2 also deny a lease when the server has not delegated the file.
  constexpr std::array<std::uint32_t, 3> network_file_systems{0x6969, 0xFF534D42, 0xFE534D42};
  struct statfs file_system {};
  if (::fstatfs(descriptor_, &file_system) != 0) throw_io_error("examine");
  if (std::ranges::count(network_file_systems, static_cast<std::uint32_t>(file_system.f_type)) != 0)
    return std::nullopt;

  // A read lease is granted only if there is no writer. A writer that opens the file during the lease signals this
  // process: SIGURG is ignored by default, whereas SIGIO would terminate it.
  if (::fcntl(descriptor_, F_SETSIG, SIGURG) != 0) return std::nullopt;
  if (::fcntl(descriptor_, F_SETLEASE, F_RDLCK) != 0) return errno == EAGAIN ? std::optional(true) : std::nullopt;
  ::fcntl(descriptor_, F_SETLEASE, F_UNLCK);
  return false;
}

Bytes File::read(std::size_t size, std::size_t offset) const {
  std::size_t transferred_bytes = 0;
  const Bytes bytes = Bytes::allocate_filled(size, [&](std::span<std::byte> destination) {
    while (transferred_bytes < size) {
      const auto count =
          TEMP_FAILURE_RETRY(::pread(descriptor_, &destination[transferred_bytes], size - transferred_bytes,
                                     static_cast<off_t>(offset + transferred_bytes)));
      if (count < 0) throw_io_error("read");
      if (count == 0) break;
      transferred_bytes += static_cast<std::size_t>(count);
    }
  });
  return bytes.slice(bytes.get_view().first(transferred_bytes));
}

void File::append_file(const File& source) const {
  for (off_t offset = 0, size = source.get_status().st_size; offset < size;) {
    if (TEMP_FAILURE_RETRY(
            ::sendfile(descriptor_, source.descriptor_, &offset, static_cast<std::size_t>(size - offset))) <= 0)
      throw_io_error("write");
  }
}

void File::replace(ByteSpan content) const {
  for (std::size_t transferred_bytes = 0; transferred_bytes < content.size();) {
    const auto count =
        TEMP_FAILURE_RETRY(::pwrite(descriptor_, &content[transferred_bytes], content.size() - transferred_bytes,
                                    static_cast<off_t>(transferred_bytes)));
    if (count < 0) throw_io_error("write");
    transferred_bytes += static_cast<std::size_t>(count);
  }
  if (::ftruncate(descriptor_, static_cast<off_t>(content.size())) != 0) throw_io_error("write");
}

void File::throw_io_error(std::string_view action) const {
  const std::string cause = std::generic_category().message(errno);
  throw_error(ErrorCode::io, "Cannot {} {}: {}.", action, escape_string(name_), cause);
}

void replace_file(const std::filesystem::path& path, ByteSpan content, std::filesystem::perms permissions) {
  // A registry ignores a hidden file.
  std::string partial_path = path.parent_path() / ".cumod-XXXXXX";
  const File file(::mkostemp(partial_path.data(), O_CLOEXEC), path.native());
  const ScopeExit remove_partial_file([&] { ::unlink(partial_path.c_str()); });
  file.replace(content);
  if (::fchmod(file.get_descriptor(), static_cast<mode_t>(permissions)) != 0 ||
      ::rename(partial_path.c_str(), path.c_str()) != 0) {
    const std::string cause = std::generic_category().message(errno);
    throw_error(ErrorCode::io, "Cannot write {}: {}.", escape_string(path.native()), cause);
  }
}

bool has_descriptor_paths() { return ::access("/proc/self/fd", X_OK) == 0; }

}  // namespace cumod::detail
