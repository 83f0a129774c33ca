#pragma once

#include <filesystem>
#include <string_view>

#include "image/image.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace cumod::detail {

/// Calls `parse`, and prepends the image's `name` to the message of an error.
template <class Parse>
auto call_with_image_name(std::string_view name, Parse parse) {
  try {
    return parse();
  } catch (const Error& error) {
    rethrow_with_prefix(fmt::format("{} ", escape_string(name)), error);
  }
}

/// Identifies and validates `content`. `name` is the path if `origin` is a file, and `options` apply to source. Throws
/// `invalid_image`.
ImagePointer read_image(std::string_view name, Origin origin, const Container& content, const SourceOptions& options);

/// Calls `read_image` for the file at `path`. A large host file is read on demand. Throws `io` or `invalid_image`.
ImagePointer open_image(const std::filesystem::path& path, const SourceOptions& options);

/// Calls `read_image` for a copy of `bytes`.
ImagePointer copy_image(std::string_view name, ByteSpan bytes);

/// Returns an image with a copy of `text` as source, without identifying its format. Throws `invalid_image`.
ImagePointer copy_source_image(std::string_view name, std::string_view text, const SourceOptions& options);

/// Returns a suffix such as " [-DTILE=32 scale<float>]" that distinguishes variants of one file in messages, or "" if
/// `options` has no element.
std::string format_variant_label(const SourceOptions& options);

/// Returns the whole content of the file at `path`. Throws `io`, or `invalid_image` if it exceeds the size limit.
Bytes read_image_file(const std::filesystem::path& path);

}  // namespace cumod::detail
