#pragma once

#include "support/bytes.hpp"

namespace cumod::detail {

/// Converts text with a byte-order mark to UTF-8 without one, and returns other `bytes` unchanged. Throws
/// `invalid_image`.
Bytes convert_to_utf8(const Bytes& bytes);

}  // namespace cumod::detail
