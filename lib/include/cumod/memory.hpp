#pragma once

#include <cuda.h>

#include <bit>
#include <cstddef>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>
#include <vector>

#include <cumod/export.hpp>
#include <cumod/handle.hpp>
#include <cumod/host_type.hpp>
#include <cumod/stream.hpp>

namespace cumod {

class Context;

namespace detail {

struct ResourceSlot;
using ResourceHandle = Handle<ResourceSlot>;

/// `count` elements from the index `first`. If `is_whole` is set, they must cover the whole resource.
struct ElementRange {
  std::size_t first;
  std::size_t count;
  std::size_t element_bytes;
  bool is_whole = false;
};

template <class Range, class Element>
concept RangeOf = std::ranges::contiguous_range<const Range> && std::ranges::sized_range<const Range> &&
    std::is_same_v<std::ranges::range_value_t<Range>, Element>;

template <class Range, class Element>
concept WritableRangeOf = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
    std::is_same_v<std::ranges::range_reference_t<Range>, Element&>;

/// Returns a vector of `count` elements whose storage `fill` writes. It also works for `std::vector<bool>`.
template <class Element, class Fill>
std::vector<Element> make_filled_vector(std::size_t count, Fill fill) {
  std::vector<std::conditional_t<std::is_same_v<Element, bool>, unsigned char, Element>> values(count);
  fill(static_cast<void*>(values.data()));
  if constexpr (std::is_same_v<Element, bool>) {
    return std::vector<bool>(values.begin(), values.end());
  } else {
    return values;
  }
}

}  // namespace detail

/// Untyped device memory, the base of buffers and globals.
///
/// A write is queued in its stream, and its source may be reused as soon as it returns. A read synchronizes its stream,
/// and throws any asynchronous error from earlier work: `context_lost` or `child_launch_failed`. Without a stream, both
/// are also ordered with all blocking streams from `Context::stream`. A range outside the memory, or a
/// write to a `const` global, throws `invalid_argument`.
class CUMOD_EXPORT Memory : public detail::ResourceHandle {
 public:
  /// Returns the device address. After this call, the memory is not reused until the work of every stream of the
  /// context has completed, including the application's own. For a constant, it may block for an earlier batch.
  CUdeviceptr address() const;
  /// Returns the size in bytes.
  [[nodiscard]] std::size_t size_bytes() const;
  /// Returns the context that owns the memory.
  [[nodiscard]] Context context() const;

  /// Queues a write of `source` at `offset_bytes` in `stream`.
  void write_bytes(std::span<const std::byte> source, std::size_t offset_bytes = 0, const Stream& stream = {}) const {
    write_range(source.data(), {offset_bytes, source.size(), 1}, stream);
  }
  /// Reads `destination.size()` bytes from `offset_bytes`, and synchronizes `stream`.
  void read_bytes(std::span<std::byte> destination, std::size_t offset_bytes = 0, const Stream& stream = {}) const {
    read_range(destination.data(), {offset_bytes, destination.size(), 1}, stream);
  }

 protected:
  void check_range(const detail::ElementRange& range) const;
  void write_range(const void* source, const detail::ElementRange& range, const Stream& stream) const;
  void read_range(void* destination, const detail::ElementRange& range, const Stream& stream) const;
  void fill_pattern(std::span<const std::byte> pattern, const Stream& stream) const;
  Memory make_slice(const detail::ElementRange& range) const;
};

/// Device memory that holds values of one type. Offsets and counts are in elements.
template <class T>
class Elements : public Memory {
  static_assert(detail::BitwiseCopyable<T>, "Device memory holds trivially copyable types only.");

 public:
  using Element = T;

  /// Returns the number of elements.
  [[nodiscard]] std::size_t size() const { return size_bytes() / sizeof(T); }

  /// Returns `address()` as a pointer, for the CUDA runtime and its libraries.
  T* data() const { return std::bit_cast<T*>(address()); }

  /// Queues a write of `values` at the element index `first` in `stream`.
  template <detail::RangeOf<T> Range>
  void write_at(std::size_t first, const Range& values, const Stream& stream = {}) const {
    write_range(std::ranges::data(values), {first, std::ranges::size(values), sizeof(T)}, stream);
  }

  /// Returns `count` elements from the index `first`, and synchronizes `stream`.
  std::vector<T> read_at(std::size_t first, std::size_t count, const Stream& stream = {}) const {
    const detail::ElementRange range{first, count, sizeof(T)};
    check_range(range);
    return detail::make_filled_vector<T>(count, [&](void* destination) { read_range(destination, range, stream); });
  }

  /// Reads all elements into `destination`, which must have the same size, and synchronizes `stream`.
  template <detail::WritableRangeOf<T> Range>
  void read_into(Range&& destination, const Stream& stream = {}) const {
    read_range(std::ranges::data(destination), {0, std::ranges::size(destination), sizeof(T), true}, stream);
  }

  /// Queues a write of `value` to every element in `stream`.
  void fill(const T& value, const Stream& stream = {}) const {
    fill_pattern(std::as_bytes(std::span(&value, 1)), stream);
  }

 protected:
  template <class Range>
  void write_all(const Range& values, const Stream& stream) const {
    write_range(std::ranges::data(values), {0, std::ranges::size(values), sizeof(T), true}, stream);
  }
};

/// Queues a copy of `source` to `destination`: buffers, pinned buffers or globals of one context or of two. Does not
/// block. `stream` may be of either context; without one, the copy is ordered with the default streams of both. A
/// stream that cumod did not create must belong to the context of `destination`, or of `source` if `destination` is a
/// pinned buffer. Throws `invalid_argument` if the sizes differ or the ranges overlap.
CUMOD_EXPORT void copy(const Memory& destination, const Memory& source, const Stream& stream = {});

}  // namespace cumod
