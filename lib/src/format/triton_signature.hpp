#pragma once

#include "format/triton_kernel.hpp"

namespace cumod::detail {

/// Returns the parameters of the `tt.func public` line in the MLIR `text` of a .source or .ttgir file. The shape and
/// stride parameters after a descriptor become part of it. Throws `invalid_image`.
std::vector<TritonArgument> parse_triton_signature(std::string_view text);

/// Parses a `type` of the export file: "none", "one" or a type of a Python signature, such as "*fp16" or
/// "tensordesc<fp16[64,64]>". Throws `invalid_image`.
TritonArgument parse_triton_type(std::string_view type);

/// Splits the list that `text` starts with at the commas outside brackets and strings, and trims the items. The list
/// ends at the first unmatched closing bracket. Returns nothing if there is none, or if there are more items than
/// `limits::triton_arguments`.
std::optional<std::vector<std::string_view>> split_bracketed_list(std::string_view text);

}  // namespace cumod::detail
