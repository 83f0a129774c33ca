#pragma once

#include <cumod/memory.hpp>

namespace cumod {

/// An array in page-locked host memory: a contiguous range on the host, and a `T*` for kernels of every context.
///
/// `cumod::copy` and `Batch::copy` transfer it without blocking. Synchronize with that work before the host reads what
/// it writes, or overwrites what it reads. Like a `Buffer`, the handle has shared ownership, and the memory is freed
/// only after all queued work that may access it has completed, or by the driver when the context is reset.
template <class T>
class PinnedBuffer : public Elements<T> {
 public:
  PinnedBuffer() = default;

  /// The contiguous range of elements on the host. It is empty for an empty handle. These do not block.
  T* data() const noexcept { return *this ? elements_.data() : nullptr; }
  std::size_t size() const noexcept { return *this ? elements_.size() : 0; }
  T* begin() const noexcept { return data(); }
  T* end() const noexcept { return data() + size(); }
  /// Returns the element at `index`, which is not checked.
  T& operator[](std::size_t index) const noexcept { return elements_[index]; }

  /// Returns `count` elements from `first`, which keep the whole buffer alive. Throws `invalid_argument`.
  [[nodiscard]] PinnedBuffer slice(std::size_t first, std::size_t count) const {
    return PinnedBuffer(this->make_slice({first, count, sizeof(T)}));
  }

 private:
  friend class Context;

  explicit PinnedBuffer(const Memory& memory) {
    static_cast<Memory&>(*this) = memory;
    elements_ = {Elements<T>::data(), Elements<T>::size()};
  }

  std::span<T> elements_;
};

}  // namespace cumod
