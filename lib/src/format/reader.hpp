#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "support/bytes.hpp"
#include "support/error.hpp"

namespace cumod::detail {

static_assert(std::endian::native == std::endian::little, "Images are little-endian and are read in place.");

/// Throws `invalid_image`. The message continues a sentence that starts with the image's name.
template <class... Arguments>
[[noreturn]] void throw_invalid_image(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
  throw_error(ErrorCode::invalid_image, format, arguments...);
}

/// Throws `invalid_image` if `value`, a count of `subject`, exceeds `limit`.
inline void check_limit(std::uint64_t value, std::uint64_t limit, std::string_view subject) {
  if (value > limit)
    throw_invalid_image("exceeds a limit: it has {} {}, and the maximum is {}.", value, subject, limit);
}

/// Throws `invalid_image` unless `size` bytes at `offset` lie within `total_bytes`.
inline void check_range(std::uint64_t offset, std::uint64_t size, std::size_t total_bytes, std::string_view subject) {
  if (offset > total_bytes || size > total_bytes - offset) [[unlikely]] {
    throw_invalid_image(
        "is truncated or corrupt: {} needs {} bytes at offset {}, but the size is {} bytes. Copy or build it again.",
        subject, size, offset, total_bytes);
  }
}

/// Bounds-checked access to bytes. The binary parsers read through this class only.
class Reader {
 public:
  explicit Reader(ByteSpan bytes) : bytes_(bytes) {}

  ByteSpan slice(std::uint64_t offset, std::uint64_t size, std::string_view subject) const {
    check_range(offset, size, bytes_.size(), subject);
    return bytes_.subspan(offset, size);
  }

  template <class T>
  T get(std::uint64_t offset, std::string_view subject) const {
    T value;
    std::memcpy(&value, slice(offset, sizeof(T), subject).data(), sizeof(T));
    return value;
  }

  std::size_t size() const { return bytes_.size(); }

 private:
  ByteSpan bytes_;
};

}  // namespace cumod::detail
