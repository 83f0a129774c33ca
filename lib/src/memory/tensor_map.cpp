#include "memory/tensor_map.hpp"

namespace cumod::detail {
namespace {

constexpr std::size_t tensor_alignment_bytes = 16;
constexpr std::int64_t max_tensor_extent = std::int64_t{1} << 32U;
constexpr std::int64_t max_stride_bytes = (std::int64_t{1} << 40U) - 1;
constexpr std::int64_t max_box_extent = 256;
constexpr std::int64_t max_element_stride = 8;
/// `CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B`, which the headers of CUDA 12.4 lack.
constexpr int padded_fp4_data_type = 14;

template <class... Arguments>
[[noreturn]] void throw_invalid_tensor(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
  throw_error(ErrorCode::invalid_argument, format, arguments...);
}

/// Checks that `extents` has `rank` values from 1 to `max_value`.
inline void check_extents(const char* name, const Extents& extents, std::size_t rank, std::int64_t max_value) {
  if (extents.size() != rank)
    throw_invalid_tensor("{} has rank {}, but shape has rank {}.", name, extents.size(), rank);
  for (std::size_t index = 0; index < rank; ++index) {
    if (extents[index] < 1 || extents[index] > max_value)
      throw_invalid_tensor("{}[{}] is {}, but must be from 1 to {}.", name, index, extents[index], max_value);
  }
}

bool is_floating_point_tensor(CUtensorMapDataType data_type) {
  return data_type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16 && data_type <= CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ;
}

void check_padded_fp4(const ValidatedTensor& tensor) {
  constexpr std::int64_t fp4_alignment_bytes = 32;
  constexpr std::int64_t row_multiple_bytes = 64;
  const std::span outer_strides(tensor.strides.data(), tensor.rank - 1);
  if (tensor.address % fp4_alignment_bytes != 0 || tensor.shape[tensor.rank - 1] % row_multiple_bytes != 0 ||
      std::ranges::any_of(outer_strides, [](std::int64_t stride) { return stride % fp4_alignment_bytes != 0; })) {
    throw_invalid_tensor(
        "padded fp4 values need an address and strides that are multiples of {} bytes, and an innermost extent that is "
        "a multiple of {} bytes.",
        fp4_alignment_bytes, row_multiple_bytes);
  }
}

void validate_tiles(const Device& device, const ValidatedTensor& tensor, const TileLayout& tiles) {
  check_extents("box", tiles.box, tensor.rank, max_box_extent);
  const bool has_element_strides = tiles.element_strides.size() != 0;
  if (has_element_strides) check_extents("element_strides", tiles.element_strides, tensor.rank, max_element_stride);
  const std::size_t last = tensor.rank - 1;
  if (has_element_strides && tiles.element_strides[last] != 1) {
    throw_invalid_tensor("element_strides[{}] is {}, but the innermost dimension supports only 1.", last,
                         tiles.element_strides[last]);
  }
  const std::size_t row_bytes = static_cast<std::size_t>(tiles.box[last]) * tensor.element_bytes;
  if (row_bytes % tensor_alignment_bytes != 0) {
    throw_invalid_tensor("box[{}] is {} ({} bytes), but the innermost extent must be a multiple of {} bytes.", last,
                         tiles.box[last], row_bytes, tensor_alignment_bytes);
  }
  if (tiles.swizzle != CU_TENSOR_MAP_SWIZZLE_NONE) {
    // The modes after CU_TENSOR_MAP_SWIZZLE_128B also span 128 bytes.
    const std::size_t swizzle_bytes = std::size_t{16} << std::min<unsigned>(tiles.swizzle, CU_TENSOR_MAP_SWIZZLE_128B);
    if (row_bytes > swizzle_bytes) {
      throw_invalid_tensor("box[{}] is {} ({} bytes), which exceeds the swizzle's span of {} bytes.", last,
                           tiles.box[last], row_bytes, swizzle_bytes);
    }
  }
  std::size_t box_bytes = row_bytes;
  for (std::size_t index = 0; index < last; ++index) {
    const std::int64_t extent = tiles.box[index];
    box_bytes *=
        static_cast<std::size_t>(has_element_strides ? (extent - 1) / tiles.element_strides[index] + 1 : extent);
  }
  if (box_bytes > device.max_shared_bytes) {
    throw_invalid_tensor("box has {} bytes, which exceeds the {} bytes of shared memory per block of {}.", box_bytes,
                         device.max_shared_bytes, device.description);
  }
  if (tiles.padding == Padding::nan && !is_floating_point_tensor(tiles.data_type))
    throw_invalid_tensor("Padding::nan needs a floating-point type of at least 16 bits.");
  if (static_cast<int>(tiles.data_type) == padded_fp4_data_type) {
    check_padded_fp4(tensor);
  } else if (get_tensor_element_bytes(tiles.data_type) != tensor.element_bytes) {
    throw_invalid_tensor("data_type has {} bytes, but the tensor's elements have {}.",
                         get_tensor_element_bytes(tiles.data_type), tensor.element_bytes);
  }
}

/// Drivers up to CUDA 13.1 set a flag that is wrong for a tensor below 128 KiB. Triton 3.7 and CUTLASS clear it too.
void correct_small_tensor_map(const Driver& driver, const ValidatedTensor& tensor, CUtensorMap& map) {
  constexpr int last_affected_version = 13010;
  constexpr std::size_t small_tensor_bytes = 128 << 10;
  constexpr cuuint64_t flag = cuuint64_t{1} << 21U;
  if (driver.version <= last_affected_version && tensor.span_bytes < small_tensor_bytes) map.opaque[1] &= ~flag;
}

}  // namespace

ValidatedTensor validate_tensor(const Resource& memory, std::size_t element_bytes, const Extents& shape,
                                const Extents& strides) {
  const std::size_t rank = shape.size();
  if (rank < 1 || rank > Extents::max_rank)
    throw_invalid_tensor("shape has rank {}, but the rank must be from 1 to {}.", rank, Extents::max_rank);
  check_extents("shape", shape, rank, max_tensor_extent);
  if (strides.size() != 0 && strides.size() != rank)
    throw_invalid_tensor("strides has rank {}, but shape has rank {}.", strides.size(), rank);
  if (memory.value % tensor_alignment_bytes != 0) {
    throw_invalid_tensor("the address {:#x} is not aligned to {} bytes. Start the slice at a multiple of {} bytes.",
                         memory.value, tensor_alignment_bytes, tensor_alignment_bytes);
  }
  ValidatedTensor tensor{memory.value, element_bytes, rank, {}, {}, 0};
  // The checks bound each stride by 2^40 and each extent by 2^32.
  WideInteger dense_stride = 1;
  WideInteger span_bytes = element_bytes;
  for (std::size_t index = rank; index-- > 0;) {
    const WideInteger stride = strides.size() != 0 ? strides[index] : dense_stride;
    const WideInteger stride_bytes = stride * element_bytes;
    if (index == rank - 1) {
      if (stride != 1) throw_invalid_tensor("strides[{}] is {}, but the innermost stride must be 1.", index, stride);
    } else if (stride < 0 || stride_bytes > max_stride_bytes || stride_bytes % tensor_alignment_bytes != 0) {
      throw_invalid_tensor("strides[{}] is {} ({} bytes), but must be a multiple of {} bytes from 0 to below 2^40.",
                           index, stride, stride_bytes, tensor_alignment_bytes);
    }
    tensor.shape[index] = shape[index];
    tensor.strides[index] = static_cast<std::int64_t>(stride);
    span_bytes += (shape[index] - 1) * stride_bytes;
    dense_stride = stride * shape[index];
  }
  if (span_bytes > memory.size_bytes)
    throw_invalid_tensor("shape and strides span {} bytes, which exceeds {}.", span_bytes, memory.describe());
  tensor.span_bytes = static_cast<std::size_t>(span_bytes);
  return tensor;
}

std::size_t get_tensor_element_bytes(CUtensorMapDataType data_type) {
  switch (data_type) {
    case CU_TENSOR_MAP_DATA_TYPE_UINT8: return 1;
    case CU_TENSOR_MAP_DATA_TYPE_UINT16:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
    case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16: return 2;
    case CU_TENSOR_MAP_DATA_TYPE_UINT32:
    case CU_TENSOR_MAP_DATA_TYPE_INT32:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT32:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ:
    case CU_TENSOR_MAP_DATA_TYPE_TFLOAT32:
    case CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ: return 4;
    case CU_TENSOR_MAP_DATA_TYPE_UINT64:
    case CU_TENSOR_MAP_DATA_TYPE_INT64:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT64: return 8;
    default: throw_invalid_tensor("data_type {} is not a type of at least 8 bits.", static_cast<int>(data_type));
  }
}

void encode_tensor_map(const ContextState& context, const ValidatedTensor& tensor, const TileLayout& tiles,
                       CUtensorMap& map) {
  validate_tiles(context.get_device(), tensor, tiles);
  std::array<cuuint64_t, Extents::max_rank> shape{};
  std::array<cuuint64_t, Extents::max_rank> stride_bytes{};
  std::array<cuuint32_t, Extents::max_rank> box{};
  std::array<cuuint32_t, Extents::max_rank> element_strides{};
  for (std::size_t index = 0; index < tensor.rank; ++index) {
    const std::size_t axis = tensor.rank - 1 - index;
    shape[axis] = static_cast<cuuint64_t>(tensor.shape[index]);
    stride_bytes[axis] = static_cast<cuuint64_t>(tensor.strides[index]) * tensor.element_bytes;
    box[axis] = static_cast<cuuint32_t>(tiles.box[index]);
    element_strides[axis] =
        tiles.element_strides.size() != 0 ? static_cast<cuuint32_t>(tiles.element_strides[index]) : 1;
  }
  if (static_cast<int>(tiles.data_type) == padded_fp4_data_type) shape[0] *= 2;
  context.get_driver().cuTensorMapEncodeTiled(
      &map, tiles.data_type, static_cast<cuuint32_t>(tensor.rank), std::bit_cast<void*>(tensor.address), shape.data(),
      stride_bytes.data() + 1, box.data(), element_strides.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, tiles.swizzle,
      tiles.l2_promotion,
      tiles.padding == Padding::nan ? CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA
                                    : CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  correct_small_tensor_map(context.get_driver(), tensor, map);
}

}  // namespace cumod::detail
