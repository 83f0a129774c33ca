#pragma once

#include <cumod/memory.hpp>

namespace cumod {

/// An array in device memory, which kernels take as a `T*`. Destroying the last handle does not block: the release
/// is deferred until no queued work can access the memory.
template <class T>
class Buffer : public Elements<T> {
 public:
  Buffer() = default;

  /// Reinterprets `memory` as an array of `T`.
  explicit Buffer(const Memory& memory) { static_cast<Memory&>(*this) = memory; }

  /// Queues a write of `values`, which must have the size of the buffer, in `stream`.
  template <detail::RangeOf<T> Range>
  void write(const Range& values, const Stream& stream = {}) const {
    this->write_all(values, stream);
  }

  /// Returns all elements, and synchronizes `stream`.
  std::vector<T> download(const Stream& stream = {}) const { return this->read_at(0, this->size(), stream); }

  /// Returns `count` elements from the index `first`, which keep the whole buffer alive. Throws `invalid_argument`.
  [[nodiscard]] Buffer slice(std::size_t first, std::size_t count) const {
    return Buffer(this->make_slice({first, count, sizeof(T)}));
  }
};

}  // namespace cumod
