#pragma once

#include <cuda.h>

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <ranges>

#include <cumod/argument.hpp>
#include <cumod/memory.hpp>

namespace cumod {

/// One integer for each dimension of a tensor, outermost first as in Python: `{row_count, column_count}`. The default
/// value has no dimensions, and means "not given".
class Extents {
 public:
  /// The highest rank that a tensor map supports.
  static constexpr std::size_t max_rank = 5;

  constexpr Extents() = default;

  /// Copies `values`, which may have any integer types.
  template <std::integral... Integers>
  requires(sizeof...(Integers) <= max_rank)  //
      constexpr Extents(Integers... values)
      : values_{static_cast<std::int64_t>(values)...}, rank_(sizeof...(Integers)) {}

  /// Copies the integers of `values`. If there are more than `max_rank`, the use of the result throws.
  template <std::ranges::sized_range Range>
  requires std::integral<std::ranges::range_value_t<Range>>
  constexpr Extents(const Range& values) : rank_(std::ranges::size(values)) {
    auto value = std::ranges::begin(values);
    for (std::size_t index = 0; index < std::min(rank_, max_rank); ++index, ++value)
      values_[index] = static_cast<std::int64_t>(*value);
  }

  /// Returns the number of dimensions.
  constexpr std::size_t size() const { return rank_; }
  /// Returns the value for the dimension `index`, which must be below `size()` and `max_rank`.
  constexpr std::int64_t operator[](std::size_t index) const { return values_[index]; }

 private:
  std::array<std::int64_t, max_rank> values_{};
  std::size_t rank_ = 0;
};

/// What a load through a descriptor or a tensor map returns outside the tensor's shape.
enum class Padding { zero, nan };

namespace detail {

/// The part of a `TensorDescriptor` that a launch copies.
struct TensorLayout {
  Extents shape;
  Extents strides;
  ArgumentType pointer_type;  ///< Of the buffer.
  Padding padding;
};

/// Returns the size of the object that `argument.value` points to.
inline std::size_t get_value_bytes(const Argument& argument) {
  if (argument.value == nullptr) return 0;
  return argument.type == tensor_descriptor_type ? sizeof(TensorLayout) : argument.type.get_size_bytes();
}

}  // namespace detail

/// The argument for one tensor descriptor parameter of a Triton kernel. The block shape is part of the compiled kernel.
/// Constructing a descriptor calls no driver function and checks nothing. A launch throws `invalid_argument` if the
/// tensor exceeds the buffer or violates a constraint of tensor maps.
class TensorDescriptor {
 public:
  TensorDescriptor() = default;

  /// Describes the tensor of `shape` at the start of `buffer`, which is a buffer or a global. `strides` are in
  /// elements, and default to row-major order without gaps. The descriptor keeps `buffer` alive.
  template <std::derived_from<Memory> BufferType>
  TensorDescriptor(BufferType buffer, const Extents& shape, const Extents& strides = {},
                   Padding padding = Padding::zero)
      : memory_(std::move(buffer)), value_{shape, strides, detail::get_argument_type<BufferType>(), padding} {}

 private:
  template <class T>
  friend detail::Argument detail::to_argument(const T& value);

  Memory memory_;
  detail::TensorLayout value_{};
};

/// The parameters of `Context::create_tensor_map`. Unlike in `cuTensorMapEncodeTiled`, dimensions are outermost first,
/// and strides are in elements.
struct TensorMapOptions {
  Extents shape{};                                          ///< The size of the tensor.
  Extents box{};                                            ///< The size of the tile that one copy moves.
  Extents strides{};                                        ///< If omitted, row-major order without gaps.
  Extents element_strides{};                                ///< The step of a copy in each dimension. If omitted, 1.
  CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_NONE;  ///< The layout in shared memory.
  CUtensorMapL2promotion l2_promotion = CU_TENSOR_MAP_L2_PROMOTION_NONE;  ///< The granularity of L2 fills.
  Padding padding = Padding::zero;                                        ///< NaN needs a floating-point type.
  /// If omitted, the type of the buffer's elements. Types of less than 8 bits are not supported.
  std::optional<CUtensorMapDataType> data_type{};
};

/// A tiled `CUtensorMap` that keeps its buffer alive. A kernel takes it as a `const __grid_constant__ CUtensorMap`.
/// Like a slice, a map of a plugin's global keeps that version of the global after a reload.
class TensorMap {
 public:
  TensorMap() = default;

  /// Returns the encoded map, for a struct or for device memory. The buffer then counts as exposed, as after
  /// `Memory::address`. Throws `invalid_argument` if this object is empty.
  const CUtensorMap& native() const {
    memory_.address();
    return *value_;
  }

 private:
  friend class Context;
  template <class T>
  friend detail::Argument detail::to_argument(const T& value);

  /// On the heap, because GCC 12 does not align a returned temporary as `CUtensorMap` requires.
  std::shared_ptr<const CUtensorMap> value_;
  Memory memory_;
};

}  // namespace cumod
