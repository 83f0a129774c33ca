#pragma once

#include <span>

#include "compile/request.hpp"
#include "image/code.hpp"

namespace cumod::detail {

/// Links `codes` into one cubin through the disk caches, and adds the device runtime if they call it. Messages call the
/// result `name`. Throws `link_failed`, `compile_failed` or `unsupported`.
CodePointer link_codes(std::span<const CodePointer> codes, const std::string& name, const CompileRequest& request);

}  // namespace cumod::detail
