#pragma once

#include <memory>
#include <optional>

#include "format/reader.hpp"
#include "support/file.hpp"

namespace cumod::detail {

/// A range of bytes: a copy in memory, or a part of a file that is too large to copy. A file is read with `pread` and
/// never mapped, so truncating it cannot raise SIGBUS. Copies and slices share the memory or the descriptor.
///
/// Reads throw `invalid_image` if they are out of bounds or the file has changed since it was opened. `subject` names
/// the requested data in the message.
class Container {
 public:
  Container() = default;
  explicit Container(Bytes bytes) : bytes_(std::move(bytes)), size_(bytes_.size()) {}
  /// Throws `io`.
  explicit Container(File file);

  std::size_t size() const { return size_; }

  /// Returns a subrange without reading it.
  Container slice(std::uint64_t offset, std::uint64_t size, std::string_view subject) const;
  Container remove_prefix(std::size_t count) const { return slice(count, size_ - count, "the remaining data"); }

  Bytes read() const;
  /// Reads the first `max_bytes`, or fewer if the range is shorter.
  Bytes read_prefix(std::size_t max_bytes) const { return slice(0, std::min(max_bytes, size_), "a header").read(); }

  template <class T>
  T get(std::uint64_t offset, std::string_view subject) const {
    return Reader(slice(offset, sizeof(T), subject).read().get_view()).get<T>(0, subject);
  }

  /// Returns the offset of the first occurrence of `pattern`.
  std::optional<std::size_t> find(std::string_view pattern) const;
  /// Returns the offset of the first byte that is not in `characters`.
  std::optional<std::size_t> find_first_not_of(std::string_view characters) const;

 private:
  struct OpenFile {
    File file;
    FileStamp stamp{file.get_status()};
  };

  Bytes bytes_;
  std::shared_ptr<const OpenFile> file_;
  std::size_t offset_ = 0;
  std::size_t size_ = 0;
};

}  // namespace cumod::detail
