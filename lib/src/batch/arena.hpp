#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "support/bytes.hpp"

namespace cumod::detail {

/// An allocation of an `Arena`. Unlike a pointer, it stays valid when the arena grows.
struct ArenaRange {
  std::size_t offset = 0;
  std::size_t size_bytes = 0;
};

/// A bump allocator whose allocations are all freed at once. The storage is reused.
class Arena {
 public:
  /// The content of the result is unspecified.
  ArenaRange allocate(std::size_t size_bytes) {
    constexpr std::size_t alignment = 16;
    const std::size_t offset = used_bytes_;
    const std::size_t end = offset + round_up(size_bytes, alignment);
    if (end > storage_.size()) grow(end);
    used_bytes_ = end;
    return {offset, size_bytes};
  }

  /// The result is valid until the next `allocate`.
  std::span<std::byte> operator[](ArenaRange range) { return {storage_.data() + range.offset, range.size_bytes}; }
  ByteSpan operator[](ArenaRange range) const { return {storage_.data() + range.offset, range.size_bytes}; }

  void clear() { used_bytes_ = 0; }

 private:
  [[gnu::noinline]] void grow(std::size_t min_bytes) { storage_.resize(std::max(min_bytes, 2 * storage_.size())); }

  std::vector<std::byte> storage_;
  std::size_t used_bytes_ = 0;
};

}  // namespace cumod::detail
