#pragma once

#include "image/image.hpp"

namespace cumod::detail {

inline constexpr const char* transfer_image_name = "cumod's transfer kernels";

/// Returns the relocatable wrappers of lib/device/launch_wrappers.cu.
ImagePointer get_launch_wrapper_image();

/// Returns the kernels of lib/device/transfer.cu.
ImagePointer get_transfer_image();

}  // namespace cumod::detail
