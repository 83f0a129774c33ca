#pragma once

#include "compile/request.hpp"
#include "image/code.hpp"

namespace cumod::detail {

/// Compiles `source` to PTX with the current content of its headers, and with a type section if its options ask for
/// one. Thread-safe. Throws `compile_failed`, `unsupported` or `io`.
CodePointer compile_to_ptx(const CodeState& source, const CompileRequest& request, bool relocatable);

}  // namespace cumod::detail
