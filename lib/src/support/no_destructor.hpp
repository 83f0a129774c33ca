#pragma once

#include <array>
#include <cstddef>
#include <new>
#include <utility>

namespace cumod::detail {

/// A static that is never destroyed, because handles in the application's statics may use it during exit.
template <class T>
class NoDestructor {
 public:
  template <class... Arguments>
  explicit NoDestructor(Arguments&&... arguments)
      : value_(new (storage_.data()) T(std::forward<Arguments>(arguments)...)) {}

  T& operator*() const { return *value_; }
  T* operator->() const { return value_; }

 private:
  alignas(T) std::array<std::byte, sizeof(T)> storage_{};
  T* value_;
};

}  // namespace cumod::detail
