// Tensor maps. The fake encoding is the address, a flag word, and the other parameters as text.
#include <fmt/ranges.h>

#include <cstring>

#include "fake_driver/state.hpp"

namespace fake_driver {

std::string describe_tensor_map(std::string_view bytes) {
  const std::string_view text = bytes.substr(2 * sizeof(cuuint64_t));
  return std::string(text.substr(0, text.find('\0')));
}

void add_tensor_map_handlers(Handlers& on) {
  on.cuTensorMapEncodeTiled = [](CUtensorMap* map, int data_type, cuuint32_t rank, void* address,
                                 const cuuint64_t* shape, const cuuint64_t* strides, const cuuint32_t* box,
                                 const cuuint32_t* element_strides, int interleave, int swizzle, int l2_promotion,
                                 int fill) {
    if (get_current_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
    if (to_key(map) % 64 != 0 || interleave != CU_TENSOR_MAP_INTERLEAVE_NONE) return CUDA_ERROR_INVALID_VALUE;
    const std::string text =
        fmt::format("type {}, shape {}, strides {}, box {}, steps {}, swizzle {}, l2 {}, fill {}", data_type,
                    fmt::join(shape, shape + rank, " "), fmt::join(strides, strides + rank - 1, " "),
                    fmt::join(box, box + rank, " "), fmt::join(element_strides, element_strides + rank, " "), swizzle,
                    l2_promotion, fill);
    *map = {{to_key(address), ~cuuint64_t{0}}};
    std::memcpy(&map->opaque[2], text.data(), std::min(text.size(), sizeof *map - 2 * sizeof(cuuint64_t)));
    return CUDA_SUCCESS;
  };
}

}  // namespace fake_driver
