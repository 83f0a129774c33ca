#pragma once

#include <functional>
#include <string>

#include "image/code.hpp"

namespace cumod::detail {

/// Returns the result of `compile`, which is cached in memory under `key` until `input` is destroyed. The first caller
/// with a key compiles while others with that key block. A null result is cached too; an exception is not.
CodePointer get_or_compile(const CodeState& input, const std::string& key, const std::function<CodePointer()>& compile);

}  // namespace cumod::detail
