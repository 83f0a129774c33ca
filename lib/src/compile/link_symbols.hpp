// Symbol errors that are found without the linker. nvJitLink leaks 150 kB or more whenever it fails to link.
#pragma once

#include <span>

#include "image/code.hpp"

namespace cumod::detail {

/// Throws `link_failed` if two of `codes` define a symbol. nvJitLink only prints a diagnostic, and may then succeed or
/// crash.
void check_defined_once(std::span<const CodePointer> codes);

/// Throws `link_failed` if a kernel uses a symbol that none of `codes` defines. The linker removes the functions that
/// no kernel uses, so their imports may stay unresolved.
void check_used_imports(std::span<const CodePointer> codes);

/// Throws `link_failed` if any import is unresolved. This explains a failure of the linker.
void check_all_imports(std::span<const CodePointer> codes);

}  // namespace cumod::detail
