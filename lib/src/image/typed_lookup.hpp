#pragma once

#include <optional>
#include <span>

#include <cumod/global.hpp>

#include "image/code.hpp"
#include "symbols/signature.hpp"

namespace cumod::detail {

/// These return the best types that `code` has for one of its kernels or globals, or nothing. They are valid while
/// `code` exists. `min_detail` selects the sources to read. They throw `invalid_image` if a type section is corrupt.
std::span<const VariableInfo> find_parameter_types(const CodeState& code, const KernelInfo& kernel,
                                                   TypeDetail min_detail = TypeDetail::scalars);
const VariableInfo* find_global_type(const CodeState& code, const GlobalInfo& global,
                                     TypeDetail min_detail = TypeDetail::scalars);

/// These return whether the types have the sizes that the code declares.
bool has_sizes_of(std::span<const VariableInfo> parameters, const KernelInfo& kernel);
bool has_sizes_of(const VariableInfo& variable, const GlobalInfo& global);

inline Signature make_signature(const CodeState& code, const KernelInfo& kernel) {
  return Signature(kernel, find_parameter_types(code, kernel));
}

/// Returns the index of the kernel `name`. `types` select among overloads. Throws like `look_up_symbol`, and
/// `invalid_argument` if the kernel does not accept `types`.
std::size_t look_up_kernel(const CodeState& code, std::string_view name,
                           std::optional<std::span<const ArgumentType>> types,
                           std::span<const CodePointer> sibling_code_objects = {});

/// Returns the index of the global `name`. Throws like `look_up_symbol`, and `invalid_argument` if its size does not
/// match `type`.
std::size_t look_up_global(const CodeState& code, std::string_view name, GlobalType type,
                           std::span<const CodePointer> sibling_code_objects = {});

}  // namespace cumod::detail
