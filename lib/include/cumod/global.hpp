#pragma once

#include <array>
#include <bit>

#include <cumod/host_type.hpp>
#include <cumod/memory.hpp>

namespace cumod {
namespace detail {

/// The expected type of a global. With `open_ended`, any multiple of `size_bytes` matches.
struct GlobalType {
  std::size_t size_bytes;
  bool open_ended;
  ArgumentType element{0, ScalarType::untyped};

  friend auto operator<=>(const GlobalType&, const GlobalType&) = default;
};

template <class T>
constexpr GlobalType get_global_type() {
  using Element = std::remove_cv_t<typename ElementOf<T>::Type>;
  constexpr ArgumentType element = std::is_pointer_v<Element> ? get_value_type<Element>() : get_element_type<T>();
  if constexpr (std::is_unbounded_array_v<T>) {
    return {sizeof(std::remove_extent_t<T>), true, element};
  } else {
    return {sizeof(T), false, element};
  }
}

/// Returns a `T` whose bytes `fill` writes. A trivially copyable `T` needs no default constructor.
template <class T, class Fill>
T make_filled_value(Fill fill) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    std::array<std::byte, sizeof(T)> bytes;
    fill(static_cast<void*>(bytes.data()));
    return std::bit_cast<T>(bytes);
  } else {
    T value{};
    fill(static_cast<void*>(&value));
    return value;
  }
}

}  // namespace detail

/// A `__device__`, `__constant__` or `__managed__` variable of one module. `T` is its type: a scalar, a struct,
/// `std::array<E, N>`, `E[N]`, or `E[]` for an array of any length. Kernels take it as a pointer.
template <class T>
class Global : public Elements<typename detail::ElementOf<T>::Type> {
 public:
  using Element = typename detail::ElementOf<T>::Type;
  /// The result of `read`: `T`, or a vector for a built-in array.
  using Value = std::conditional_t<std::is_array_v<T>, std::vector<Element>, T>;

  Global() = default;
  /// Interprets `memory` as a `T`. Reads and writes check the size.
  explicit Global(const Memory& memory) { static_cast<Memory&>(*this) = memory; }

  /// Returns the value, and synchronizes `stream`.
  Value read(const Stream& stream = {}) const {
    if constexpr (std::is_array_v<T>) {
      return this->read_at(0, this->size(), stream);
    } else {
      return detail::make_filled_value<T>([&](void* destination) {
        this->read_range(destination, {0, 1, sizeof(T), true}, stream);
      });
    }
  }

  using Elements<Element>::read_into;

  /// Reads a variable that is not a built-in array into `destination`, and synchronizes `stream`.
  void read_into(T& destination, const Stream& stream = {}) const requires(!std::is_array_v<T>) {
    this->read_range(std::addressof(destination), {0, 1, sizeof(T), true}, stream);
  }

  /// Queues a write of `value` in `stream`. A vector must have the size of the array.
  void write(const Value& value, const Stream& stream = {}) const {
    if constexpr (std::is_array_v<T>) {
      this->write_all(value, stream);
    } else {
      this->write_range(&value, {0, 1, sizeof(T), true}, stream);
    }
  }

  /// Queues a write of `values`, which must have the size of the array, in `stream`.
  template <detail::RangeOf<Element> Range>
  void write(const Range& values, const Stream& stream = {}) const {
    this->write_all(values, stream);
  }
};

}  // namespace cumod
