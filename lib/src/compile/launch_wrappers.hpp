#pragma once

#include <string_view>
#include <vector>

#include "compile/backends/linkers.hpp"
#include "image/code.hpp"

namespace cumod::detail {

/// In a cubin with the wrappers, the array with the device address of each of `LaunchGraph::child_indices`.
inline constexpr const char* child_table_symbol = "__cumod_child_table";

/// Returns the code for `target` in `runtime_archive`, the content of `libcudadevrt.a`, or null if it has none.
CodePointer find_runtime_code(const Bytes& runtime_archive, Target target);

/// Returns the link inputs that replace `libcudadevrt.a`: its code for `target`, `wrappers` in front of its launch
/// functions, and a child table with `max_child_count` entries. The parents' code needs no change, so it may be LTO-IR.
/// Throws `link_failed` if `runtime_archive` has no code for `target`.
std::vector<LinkInput> make_wrapped_runtime(const CodeState& wrappers, const Bytes& runtime_archive, Target target,
                                            std::size_t max_child_count);

/// Points the child table of a cubin that was linked from those inputs to the cubin's child kernels.
Bytes bind_child_table(const Bytes& cubin);

/// Returns whether the linker's `log` has a symbol or input name of the wrappers or the device runtime.
bool mentions_wrapped_runtime(std::string_view log, const CodeState& wrappers);

}  // namespace cumod::detail
