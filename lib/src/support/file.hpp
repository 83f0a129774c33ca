#pragma once

#include <sys/stat.h>

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "support/bytes.hpp"

namespace cumod::detail {

/// The metadata that changes when a file is modified or replaced.
struct FileStamp {
  FileStamp() = default;
  explicit FileStamp(const struct stat& status);
  /// Returns the stamp of the file at `path`, or the default value if there is none.
  static FileStamp from_path(const std::filesystem::path& path);

  /// Returns whether the file could still change within the same tick of the file system's clock, and so keep this
  /// stamp.
  bool is_recent() const;

  /// Compares two stamps of one open file, ignoring the changes that renaming and linking make.
  bool has_same_content(const FileStamp& other) const { return size == other.size && modified == other.modified; }
  friend bool operator==(const FileStamp&, const FileStamp&) = default;

  std::pair<dev_t, ino_t> identity;
  off_t size = 0;
  std::chrono::nanoseconds modified{};
  std::chrono::nanoseconds changed{};
};

/// An open file descriptor, which child processes do not inherit. Failures throw `io` and name the file.
class File {
 public:
  /// Opens a regular file with the flags of `open(2)`. A new file is private to the user.
  static File open(const std::filesystem::path& path, int flags);

  /// Creates a memfd that holds `content`.
  static File create_memfd(ByteSpan content = {});

  /// Takes ownership of `descriptor`, or throws if it is negative. `name` is for messages.
  File(int descriptor, std::string name);
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}
  File& operator=(File&&) = delete;
  ~File();

  int get_descriptor() const { return descriptor_; }

  /// Returns a path through which this process can open the file again, if /proc is mounted.
  std::string get_descriptor_path() const;

  struct stat get_status() const;
  std::size_t size() const { return static_cast<std::size_t>(get_status().st_size); }

  /// Returns whether any process has the file open for writing, or nothing if the kernel cannot tell: for a file of
  /// another user, or on a network file system. This descriptor must be read-only.
  std::optional<bool> has_open_writer() const;

  /// Returns `size` bytes from `offset`, or fewer if the file is shorter.
  Bytes read(std::size_t size, std::size_t offset = 0) const;
  Bytes read() const { return read(size()); }

  /// Writes the content of `source` at this descriptor's offset.
  void append_file(const File& source) const;

  /// Replaces the whole content of the file with `content`.
  void replace(ByteSpan content) const;

 private:
  [[noreturn]] void throw_io_error(std::string_view action) const;

  int descriptor_;
  std::string name_;
};

/// Creates or replaces the file at `path` atomically, with `content` and `permissions`. Throws `io`.
void replace_file(const std::filesystem::path& path, ByteSpan content, std::filesystem::perms permissions);

/// Returns whether this process can open its descriptors by path, which requires /proc.
bool has_descriptor_paths();

}  // namespace cumod::detail
