#pragma once

#include <filesystem>

#include "image/image.hpp"

namespace cumod::detail {

/// Returns an image with one unit for each variant of the Triton JSON in `bytes`. For a kernel's metadata from Triton's
/// cache, `name` is its path, and the cubin and the signature are read from the files beside it. Throws `io` or
/// `invalid_image`.
ImagePointer read_triton_image(std::string_view name, Origin origin, ByteSpan bytes);

/// Returns the file with the signature of the kernel whose metadata is at `metadata_path`.
std::filesystem::path find_triton_signature_file(std::filesystem::path metadata_path);

}  // namespace cumod::detail
