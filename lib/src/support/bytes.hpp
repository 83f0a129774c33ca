#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <utility>

namespace cumod::detail {

using ByteSpan = std::span<const std::byte>;

/// Immutable bytes with shared ownership.
class Bytes {
 public:
  Bytes() = default;
  Bytes(std::shared_ptr<const void> owner, ByteSpan view) : owner_(std::move(owner)), view_(view) {}

  /// Allocates `size` bytes without clearing them, and lets `fill` write them.
  template <class Fill>
  static Bytes allocate_filled(std::size_t size, Fill&& fill) {
    std::shared_ptr<void> storage(::operator new(size), [](void* memory) { ::operator delete(memory); });
    const std::span view(static_cast<std::byte*>(storage.get()), size);
    fill(view);
    return {std::move(storage), view};
  }

  static Bytes copy_from(ByteSpan source) {
    return allocate_filled(source.size(), [&](std::span<std::byte> copy) { std::ranges::copy(source, copy.begin()); });
  }

  /// Returns `subrange` of these bytes, which keeps all of them alive.
  Bytes slice(ByteSpan subrange) const { return {owner_, subrange}; }

  ByteSpan get_view() const { return view_; }
  std::size_t size() const { return view_.size(); }

 private:
  std::shared_ptr<const void> owner_;
  ByteSpan view_;
};

/// `memcpy`, inlined for the sizes of pointers and scalars.
inline void copy_value(std::byte* destination, const void* source, std::size_t size_bytes) {
  if (size_bytes == sizeof(std::uint64_t)) {
    std::memcpy(destination, source, sizeof(std::uint64_t));
  } else if (size_bytes == sizeof(std::uint32_t)) {
    std::memcpy(destination, source, sizeof(std::uint32_t));
  } else {
    std::memcpy(destination, source, size_bytes);
  }
}

/// Holds the values of all integer types, and products of sizes.
__extension__ using WideInteger = __int128;

template <class Integer>
constexpr Integer round_up(Integer value, Integer multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace cumod::detail
