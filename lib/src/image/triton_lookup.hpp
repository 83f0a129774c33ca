#pragma once

#include <optional>
#include <span>

#include <cumod/argument.hpp>

#include "image/code.hpp"

namespace cumod::detail {

/// Returns whether `units` were read from Triton's metadata or from an export file.
inline bool is_triton_module(std::span<const CodePointer> units) { return units.front()->get_triton() != nullptr; }

/// Returns the indices of the Triton `units` that `name` selects, the most specialized first. They differ only in the
/// types and assumptions of their arguments. `name` is a kernel's name with optional selectors, such as
/// "matmul<BLOCK=64, num_warps=8, a=*fp16>". With `types`, only the variants that accept them remain. Throws
/// `not_found`, `ambiguous_name` or `invalid_argument`.
std::vector<std::size_t> look_up_triton_variants(std::span<const CodePointer> units, std::string_view name,
                                                 std::optional<std::span<const ArgumentType>> types,
                                                 std::string_view image_name);

}  // namespace cumod::detail
