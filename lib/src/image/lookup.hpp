#pragma once

#include <span>

#include "image/code.hpp"

namespace cumod::detail {

/// Returns the index of the kernel, global or reference `name` in the description of `code`. Throws `ambiguous_name`,
/// `wrong_kind` or `not_found`. A cubin has no symbols for shared variables and inlined functions, so the PTX in
/// `sibling_code_objects` is searched for the error message.
std::size_t look_up_symbol(const CodeState& code, SymbolKind kind, std::string_view name,
                           std::span<const CodePointer> sibling_code_objects = {});

/// Like `look_up_symbol`, and throws `wrong_kind` unless the reference `name` is of the type `kind`.
std::size_t look_up_reference(const CodeState& code, std::string_view name, ReferenceKind kind);

/// Returns a phrase for messages with the source names of `symbols`, such as `the reference "input"`.
std::string describe_references(std::span<const std::string> symbols);

/// Returns the index in `units` of the code object that defines `name`; for a single unit, 0 without a search. Throws
/// like `look_up_symbol`, naming `image_name`.
std::size_t find_defining_unit(std::span<const CodePointer> units, SymbolKind kind, std::string_view name,
                               std::string_view image_name);

/// Throws `wrong_kind`, or `not_found` with a suggestion, for a `name` that none of `units` defines as a `kind`.
[[noreturn]] void throw_symbol_not_found(std::span<const CodePointer> units, SymbolKind kind, std::string_view name,
                                         std::string_view image_name);

}  // namespace cumod::detail
