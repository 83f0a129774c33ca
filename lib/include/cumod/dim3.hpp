#pragma once

#include <concepts>
#include <cstdint>
#include <limits>

namespace cumod {

/// The extent of a grid, block or cluster: `256`, `{16, 16}` or CUDA's `dim3`. It is wide and signed, so that
/// a negative or overflowing size is reported as such. The default value means "not given".
struct Dim3 {
  std::int64_t x = omitted;
  std::int64_t y = 1;
  std::int64_t z = 1;

  constexpr Dim3() = default;

  /// Sets `x`, `y` and `z` to `x_size`, `y_size` and `z_size`. A launch validates them.
  template <std::integral X, std::integral Y = int, std::integral Z = int>
  constexpr Dim3(X x_size, Y y_size = 1, Z z_size = 1)
      : x(static_cast<std::int64_t>(x_size)),
        y(static_cast<std::int64_t>(y_size)),
        z(static_cast<std::int64_t>(z_size)) {}

  /// Copies the members `x`, `y` and `z` of `other`, such as a `dim3`.
  template <class T>
  requires std::integral<decltype(T::z)>
  constexpr Dim3(const T& other) : Dim3(other.x, other.y, other.z) {}

  /// Returns false for the default value.
  constexpr bool given() const { return x != omitted; }

  friend bool operator==(const Dim3&, const Dim3&) = default;

 private:
  static constexpr std::int64_t omitted = std::numeric_limits<std::int64_t>::min();
};

}  // namespace cumod
