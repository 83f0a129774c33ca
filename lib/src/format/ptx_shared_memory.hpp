#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cumod::detail {

/// The `.shared` variables, references and functions of a PTX module. Every view points into the text of the module.
struct PtxSharedDeclarations {
  struct Variable {
    std::string_view name;
    std::uint64_t size_bytes = 0;
    std::uint64_t alignment = 1;
    bool has_external_linkage = false;  ///< For a variable in a body, the linkage of the function.
    bool is_reference = false;          ///< A texture or surface reference, which has no size.
  };
  struct Function {
    std::string_view name;
    bool is_kernel = false;
    std::string_view body;            ///< Empty for a prototype.
    std::vector<Variable> variables;  ///< Those that `body` declares, in order.
  };

  std::vector<Variable> module_variables;
  std::vector<Function> functions;             ///< In the order of their first declarations.
  std::vector<std::string_view> initializers;  ///< Those of global variables, which may hold function addresses.
  std::uint64_t dynamic_alignment = 0;         ///< The maximum over the unsized `.extern` arrays, or 0 without any.
};

/// What a kernel uses, directly or through its callees.
struct PtxKernelUsage {
  std::uint64_t static_shared_bytes = 0;  ///< As ptxas allocates them.
  std::vector<std::string> references;    ///< Sorted.
};

/// Returns the usage of each of `declarations.functions`, which is empty unless it is a kernel.
/// Throws `invalid_image` if the call graphs exceed `limits::call_graph_edges`.
std::vector<PtxKernelUsage> compute_kernel_usage(const PtxSharedDeclarations& declarations);

}  // namespace cumod::detail
