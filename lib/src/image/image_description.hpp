#pragma once

#include "image/image.hpp"

namespace cumod::detail {

/// Returns the kernels, globals and references of all units of `image`. A parent kernel that is present both linked and
/// relocatable is listed once. Throws `invalid_image`.
const Description& describe_image(const ImageState& image);

}  // namespace cumod::detail
