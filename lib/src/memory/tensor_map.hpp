#pragma once

#include <cumod/tensor_map.hpp>

#include "memory/resource.hpp"

namespace cumod::detail {

/// A tensor that lies inside its buffer, and that a tensor map can describe. Dimensions are outermost first.
struct ValidatedTensor {
  CUdeviceptr address;
  std::size_t element_bytes;
  std::size_t rank;
  std::array<std::int64_t, Extents::max_rank> shape;
  std::array<std::int64_t, Extents::max_rank> strides;  ///< In elements.
  std::size_t span_bytes;                               ///< From the first element to the end of the last.
};

/// How a tensor map copies tiles. The members are those of `TensorMapOptions`.
struct TileLayout {
  CUtensorMapDataType data_type;
  Extents box;
  Extents element_strides;
  CUtensorMapSwizzle swizzle;
  CUtensorMapL2promotion l2_promotion;
  Padding padding;
};

// These functions throw `invalid_argument` with a message that follows the name of the subject and a colon.

/// `strides` may be empty.
ValidatedTensor validate_tensor(const Resource& memory, std::size_t element_bytes, const Extents& shape,
                                const Extents& strides);

/// Returns the element size of `data_type`, which must have at least 8 bits.
std::size_t get_tensor_element_bytes(CUtensorMapDataType data_type);

/// Validates `tiles`, and calls `cuTensorMapEncodeTiled` for `map`. `context` must be current. For
/// `CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B`, an element of `tensor` is a byte with two values.
void encode_tensor_map(const ContextState& context, const ValidatedTensor& tensor, const TileLayout& tiles,
                       CUtensorMap& map);

}  // namespace cumod::detail
